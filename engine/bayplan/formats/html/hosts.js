// Zones, racks and hosts. A shut rack has a cell for each host; an open one
// has a row, with the host's servers.

const MOST_OPEN = 80;
const SIGNS = { arrives: "+ ", leaves: "\u2212 ", changes: "~ ", breaks: "! " };

// The shares of one resource class, or of whichever is the fullest.
function shares(host, chosen) {
  let most = null;
  for (const [number, capacity, ...taken] of host.fill) {
    if (!capacity || (chosen >= 0 && number !== chosen)) continue;
    const [before, after, held] = taken.map((amount) => amount / capacity);
    const peak = Math.max(before, after) + held;
    if (!most || peak > most.peak) most = { before, after, held, peak };
  }
  return most;
}

function gauge(className, share) {
  const made = element("span", className);
  if (!share) return made;
  const { before, after, held } = share;
  const [low, high] = [Math.min(before, after), Math.max(before, after)];
  made.style.setProperty("--kept", `${100 * low}%`);
  made.style.setProperty("--changed", `${100 * high}%`);
  made.style.setProperty("--held", `${100 * (high + held)}%`);
  made.classList.toggle("emptier", after < before);
  made.classList.toggle("overfull", after > 1);
  return made;
}

function fromTo(before, after, spell) {
  const start = before === after ? "" : `${spell(before)} \u2192 `;
  return start + spell(after);
}

function percent(part) {
  return `${Math.round(100 * part)}%`;
}

function amounts([, capacity, before, after, held]) {
  const spell = (amount) => amount.toLocaleString("en");
  const more = held ? `, and ${spell(held)} held` : "";
  return `${fromTo(before, after, spell)} of ${spell(capacity)}${more}`;
}

function numaName(id) {
  return id === null ? "no cell" : `cell ${id}`;
}

// One NUMA cell: a bar for each of its resources.
function numaBox([id, fills]) {
  const row = (fill) => {
    const [what, capacity, before, after] = fill;
    const share = shares({ fill: [fill] }, -1);
    // Large amounts are left to the tip.
    const figure =
      capacity < 1000
        ? `${fromTo(before, after, String)}/${capacity}`
        : fromTo(share.before, share.after, percent);
    return [
      element("span", "what", what.replace("pci:", "")),
      gauge("gauge bar", share),
      element("span", "amounts", figure),
    ];
  };
  const name = element("b", "", numaName(id));
  return element("div", "numa", name, ...fills.flatMap(row));
}

function hostTip(host, classes) {
  const lines = [
    ...host.fill.map((fill) => `${classes[fill[0]]}: ${amounts(fill)}`),
    ...(host.numa ?? []).flatMap(([id, fills]) =>
      fills.map((fill) => `${numaName(id)}, ${fill[0]}: ${amounts(fill)}`),
    ),
  ];
  const facts = host.state
    ? [`${host.state}, with ${counted(host.servers, "server")} now`]
    : [];
  if (host.wave) facts.push(`maintained in ${waveName(host)}`);
  return [host.name, ...facts, ...lines, ...host.alerts].join("\n");
}

function serverTag([name, fate, detail]) {
  const found = search.matches?.(name) ? " found" : "";
  const text = (SIGNS[fate] ?? "") + name;
  const tag = search.link(name, `tag ${fate}${found}`, text);
  return Object.assign(tag, { title: `${name}: ${detail}` });
}

function hostRow(host, chosen) {
  const share = shares(host, chosen);
  const figure = share && fromTo(share.before, share.after, percent);
  const state = host.state !== "up" && host.state;
  const found = (tag) => (search.matches?.(tag[0]) ? 1 : 0);
  const tags = [...host.tags].sort((a, b) => found(b) - found(a));
  return element(
    "div",
    "host",
    element(
      "div",
      "line",
      search.link(host.name),
      state && element("span", `badge ${state}`, state),
      host.wave && search.link(waveName(host), "badge wave"),
      element("span", "figure", figure),
    ),
    share && gauge("gauge bar", share),
    ...(host.numa ?? []).map(numaBox),
    ...host.alerts.map((alert) => element("div", "alert", alert)),
    paged(element("div", "tags"), tags, 12, serverTag),
  );
}

function isInvolved(host) {
  const changes = ([, fate]) => fate !== "stays";
  return host.wave > 0 || host.alerts.length > 0 || host.tags.some(changes);
}

function hostCell(host, chosen) {
  const cell = gauge(`gauge cell ${host.state}`, shares(host, chosen));
  cell.classList.toggle("involved", isInvolved(host));
  cell.classList.toggle("alerted", host.alerts.length > 0);
  if (host.wave) cell.append(element("small", "", String(host.wave)));
  return cell;
}

// Such as "waves 1-3, 5".
function rackWaves(rack) {
  const waves = new Set(rack.hosts.map((host) => host.wave).filter(Boolean));
  const firsts = [...waves].filter((wave) => !waves.has(wave - 1));
  const range = (first) => {
    let last = first;
    while (waves.has(last + 1)) last++;
    return last > first ? `${first}\u2013${last}` : String(first);
  };
  const ranges = firsts.sort((a, b) => a - b).map(range).join(", ");
  return ranges && `wave${waves.size > 1 ? "s" : ""} ${ranges}`;
}

function rackBox(rack, open, chosen, classes) {
  const box = element("div", open ? "rack open" : "rack");
  const flip = () => {
    const other = rackBox(rack, !open, chosen, classes);
    box.replaceWith(other);
    other.firstChild.focus();
  };
  const draw = (host) => {
    const made = (open ? hostRow : hostCell)(host, chosen);
    made.onmouseenter = () => (made.title = hostTip(host, classes));
    return made;
  };
  const title = button("title", rack.name || "No rack", flip);
  const waves = rackWaves(rack);
  if (waves) title.append(element("span", "waves", waves));
  title.ariaExpanded = open;
  const hosts = element("div", "hosts");
  if (!open) hosts.onclick = flip;
  box.classList.toggle("wide", rack.hosts.length > (rack.name ? MOST_OPEN : 4));
  box.append(title, paged(hosts, rack.hosts, open ? 200 : 20000, draw));
  return box;
}

function narrowed(zones, keep) {
  return zones
    .map((zone) => ({
      name: zone.name,
      racks: zone.racks
        .map((rack) => ({
          name: rack.name,
          hosts: rack.hosts.filter((host) => keep(host, rack, zone)),
        }))
        .filter((rack) => rack.hosts.length),
    }))
    .filter((zone) => zone.racks.length);
}

function hostsIn(zones) {
  return zones.flatMap((zone) => zone.racks.flatMap((rack) => rack.hosts));
}

function legend(hosts) {
  const fills = hosts.flatMap((host) => [
    ...host.fill,
    ...(host.numa ?? []).flatMap(([, own]) => own),
  ]);
  const keys = [
    ["used", fills.length],
    ["added", fills.some(([, , before, after]) => after > before)],
    ["freed", fills.some(([, , before, after]) => after < before)],
    ["held", fills.some(([, , , , held]) => held)],
    ["overfull", fills.some(([, capacity, , after]) => after > capacity)],
    ["disabled", hosts.some((host) => host.state === "disabled")],
    ["down", hosts.some((host) => host.state === "down")],
  ].filter(([, used]) => used);
  const key = ([name]) => element("span", "", element("i", name), name);
  return element("span", "legend", ...keys.map(key));
}

function hostsSection({ classes, zones }) {
  const all = hostsIn(zones);
  const involved = all.filter(isInvolved).length;
  const [map, count] = [element("div", "zones"), element("small")];
  const options = ["Fullest resource", ...classes].map((c) => new Option(c));
  const resource = element("select", "", ...options);
  const only = Object.assign(element("input"), {
    type: "checkbox",
    checked: involved > 0 && all.length > MOST_OPEN,
  });
  resource.ariaLabel = "Resource";

  function draw() {
    const { matches } = search;
    const shown = narrowed(zones, (host, rack, zone) =>
      matches
        ? [host.name, host.state, rack.name, zone.name].some(matches) ||
          matches(waveName(host)) ||
          host.tags.some(([name]) => matches(name))
        : !only.checked || isInvolved(host),
    );
    const size = hostsIn(shown).length;
    const some = size < all.length ? `${size.toLocaleString("en")} of ` : "";
    const box = (rack) =>
      rackBox(rack, size <= MOST_OPEN, resource.selectedIndex - 1, classes);
    const zoneBox = (zone) =>
      element(
        "div",
        "zone",
        element("h3", "", zone.name || "No zone"),
        paged(element("div", "racks"), zone.racks, 1000, box),
      );
    count.textContent = some + all.length.toLocaleString("en");
    map.replaceChildren();
    paged(map, shown, 200, zoneBox);
  }

  resource.onchange = only.onchange = draw;
  search.followers.push(draw);
  const tools = element(
    "div",
    "tools",
    element("h2", "", "Hosts ", count),
    legend(all),
    involved && involved < all.length &&
      element("label", "", only, "Only those affected"),
    classes.length && resource,
  );
  return Object.assign(element("section", "", tools, map), { id: "hosts" });
}
