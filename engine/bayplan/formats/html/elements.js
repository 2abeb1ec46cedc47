"use strict";
// What every part of the page uses. Text enters it only as text nodes.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child));
  return made;
}

function button(className, text, onclick) {
  return Object.assign(element("button", className, text), { onclick });
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Of a host or a box of steps. It can be searched for, like a name.
function waveName({ wave }) {
  return wave ? `wave ${wave}` : undefined;
}

// Fill `parent` with a page of items, and a button for the next.
function paged(parent, items, size, draw, from = 0) {
  parent.append(...items.slice(from, from + size).map(draw));
  const left = items.length - from - size;
  if (left <= 0) return parent;
  const more = button("more", `${left.toLocaleString("en")} more`, () => {
    holder.remove();
    paged(parent, items, size, draw, from + size);
  });
  const inTable = parent.tagName === "TBODY";
  const holder = inTable ? element("tr", "", element("td", "", more)) : more;
  parent.append(holder);
  return parent;
}

// One search narrows every part of the page. In quotes, it is a whole name.
const search = {
  box: Object.assign(element("input"), {
    type: "search",
    placeholder: "Find a server, host or rack",
    ariaLabel: "Find",
    oninput: () => search.run(),
  }),
  followers: [],
  // Null while nothing is sought.
  matches: null,

  run() {
    const typed = this.box.value.trim();
    const [whole, part] = [typed.slice(1, -1), typed.toLowerCase()];
    this.matches = (text) => text?.toLowerCase().includes(part);
    if (/^".+"$/.test(typed)) this.matches = (text) => text === whole;
    if (!typed) this.matches = null;
    for (const follow of this.followers) follow();
  },

  link(name, className = "name", text = name) {
    return button(className, text, () => {
      this.box.value = this.box.value === `"${name}"` ? "" : `"${name}"`;
      this.run();
    });
  },
};
