const scene = JSON.parse(document.getElementById("scene").textContent);

function note([tone, lead, text]) {
  const parts = [element("b", "", lead), element("span", "", text)];
  return element("p", `note ${tone}`, ...parts);
}

document.title = `${scene.title} - Bayplan`;
document.body.append(
  element(
    "header",
    "",
    element("h1", "", scene.title),
    scene.verdict && element("span", `badge ${scene.tone}`, scene.verdict),
    element("p", "", scene.summary),
    search.box,
  ),
  paged(element("div", "notes"), scene.notes, 8, note),
  element(
    "main",
    "",
    element(
      "div",
      "column",
      scene.hosts && hostsSection(scene.hosts),
      ...scene.tables.map(tableSection),
    ),
    scene.steps?.length && stepsSection(scene.steps),
  ),
);
search.run();
