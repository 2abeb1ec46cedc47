const view = JSON.parse(document.getElementById("view").textContent);

function note([tone, lead, text]) {
  const parts = [element("b", "", lead), element("span", "", text)];
  return element("p", `note ${tone}`, ...parts);
}

document.title = `${view.title} - Bayplan`;
document.body.append(
  element(
    "header",
    "",
    element("h1", "", view.title),
    view.verdict && element("span", `badge ${view.tone}`, view.verdict),
    element("p", "", view.summary),
    search.box,
  ),
  element("p", "origin", view.origin),
  paged(element("div", "notes"), view.notes, 8, note),
  element(
    "main",
    "",
    element(
      "div",
      "column",
      view.hosts && hostsSection(view.hosts),
      ...view.tables.map(tableSection),
    ),
    view.steps?.length && stepsSection(view.steps),
  ),
);
search.run();
