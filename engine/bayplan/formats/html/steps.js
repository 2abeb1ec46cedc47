// The steps as a graph, from the top down. Only what is in view is drawn.

const BOX = { width: 124, height: 40, across: 134, down: 56, margin: 28 };

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const pair of Object.entries(attributes)) made.setAttribute(...pair);
  return made;
}

function edge(from, to, className) {
  const middle = (box) => BOX.margin + box.column * BOX.across + BOX.width / 2;
  const [x1, y1] = [middle(from), from.stage * BOX.down + BOX.height];
  const [x2, y2] = [middle(to), to.stage * BOX.down];
  const bend = (BOX.down - BOX.height) / 2;
  // One that skips stages runs down a gutter, and not behind their boxes.
  const gutter = x1 - BOX.across / 2;
  const corner = x2 - Math.sign(x2 - gutter) * bend;
  const course =
    to.stage - from.stage > 1
      ? `Q${x1} ${y1 + bend} ${x1 - bend} ${y1 + bend}
         H${gutter}V${y2 - bend}H${corner}Q${x2} ${y2 - bend} ${x2} ${y2}`
      : `C${x1} ${y1 + bend} ${x2} ${y2 - bend} ${x2} ${y2}`;
  const head = "m-3 -4l3 4l3 -4";
  return svg("path", { d: `M${x1} ${y1}${course}${head}`, class: className });
}

function stepDetails(box) {
  const rows = box.steps.map(([id, server, source, host, reason]) => [
    String(id),
    [server].filter(Boolean),
    [source, host].filter(Boolean),
    reason,
  ]);
  const hosts = rows.some((row) => row[2].length) ? "Hosts" : "";
  const warning = box.reversible ? "" : ": a rollback cannot undo it";
  return [
    element("h3", "", box.action + warning),
    table(["Step", "Server", hosts, "Reason"], rows),
  ];
}

function isSought(box) {
  const named = (step) => step.slice(1, 4).some(search.matches);
  return search.matches(waveName(box)) || box.steps.some(named);
}

function stepsSection(stages) {
  const boxes = stages.flatMap((row, stage) =>
    row.map((box, column) => Object.assign(box, { stage, column })),
  );
  const links = boxes.flatMap((to) =>
    to.after.map(([stage, column]) => [stages[stage][column], to]),
  );
  const [sheet, details] = [element("div", "sheet"), element("div", "details")];
  const view = Object.assign(element("div", "graph", sheet), { tabIndex: 0 });
  const lines = svg("svg", {});
  // By stage. Those that stay in view are kept, and so is the focus.
  const drawn = new Map();
  let chosen = null;

  function stepBox(box) {
    const many = box.steps.length > 1 ? ` \u00d7${box.steps.length}` : "";
    const made = button("step", element("b", "", box.action + many), () => {
      chosen = box;
      details.replaceChildren(...stepDetails(box));
      draw();
    });
    made.append(element("span", "", box.subject));
    made.dataset.action = box.action;
    made.title = box.subject ?? "";
    made.classList.toggle("lasting", !box.reversible);
    made.style.left = `${BOX.margin + box.column * BOX.across}px`;
    return made;
  }

  function stageRow(stage) {
    const number = element("small", "", String(stage + 1));
    const row = element("div", "stage", number, ...stages[stage].map(stepBox));
    row.style.top = `${stage * BOX.down}px`;
    return row;
  }

  function draw() {
    const first = Math.max(0, Math.floor(view.scrollTop / BOX.down) - 5);
    const end = first + Math.ceil(innerHeight / BOX.down) + 10;
    for (const [stage, row] of drawn) {
      if (stage < first || stage >= end) drawn.delete(stage) && row.remove();
    }
    for (let stage = first; stage < Math.min(end, stages.length); stage++) {
      if (!drawn.has(stage)) {
        const row = stageRow(stage);
        sheet.insertBefore(row, drawn.get(stage - 1)?.nextSibling ?? lines);
        if (stage === first) sheet.prepend(row);
        drawn.set(stage, row);
      }
      drawn.get(stage).querySelectorAll(".step").forEach((made, column) => {
        const box = stages[stage][column];
        made.ariaPressed = box === chosen;
        made.classList.toggle("dim", !!search.matches && !isSought(box));
      });
    }
    const near = (box) => first <= box.stage && box.stage < end;
    const lit = (link) => link.includes(chosen);
    const seen = links.filter((link) => link.some(near) || lit(link));
    lines.replaceChildren(
      ...seen.filter((l) => !lit(l)).slice(0, 2000).map((l) => edge(...l, "")),
      ...seen.filter(lit).slice(0, 2000).map((link) => edge(...link, "lit")),
    );
  }

  const widest = stages.reduce((most, row) => Math.max(most, row.length), 0);
  sheet.style.width = `${BOX.margin + widest * BOX.across}px`;
  sheet.style.height = `${(stages.length - 1) * BOX.down + BOX.height}px`;
  sheet.append(lines);
  view.onscroll = window.onresize = draw;
  search.followers.push(() => {
    const found = search.matches && boxes.find(isSought);
    if (found) view.scrollTop = (found.stage - 1) * BOX.down;
    draw();
  });
  const steps = boxes.reduce((sum, box) => sum + box.steps.length, 0);
  const depth = counted(stages.length, "stage");
  const size = `${steps.toLocaleString("en")} in ${depth}`;
  const title = element("h2", "", "Steps ", element("small", "", size));
  const section = element("section", "", title, view, details);
  return Object.assign(section, { id: "steps" });
}
