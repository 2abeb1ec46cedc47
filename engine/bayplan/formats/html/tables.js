// Tables. A cell is text, or a list of names that can be searched for.

function table(headings, rows) {
  const cell = (value) =>
    Array.isArray(value)
      ? paged(element("td", "names"), value, 12, (name) => search.link(name))
      : element("td", "", value);
  const row = (values) => element("tr", "", ...values.map(cell));
  const head = element("tr", "", ...headings.map((h) => element("th", "", h)));
  const body = paged(element("tbody"), rows, 50, row);
  const whole = element("table", "", element("thead", "", head), body);
  return element("div", "scrolls", whole);
}

function tableSection({ title, headings, rows }) {
  const section = element("section");
  search.followers.push(() => {
    const { matches } = search;
    const kept = matches ? rows.filter((r) => r.flat().some(matches)) : rows;
    section.hidden = !kept.length;
    section.replaceChildren(element("h2", "", title), table(headings, kept));
  });
  return section;
}
