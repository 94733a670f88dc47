/* The explorer's sections about many items. Each follows the filter, and hides if it is empty. */
const GRADED = data.supplied ? "Answer is top prediction" : "Own reply holds answer";

function showSummaries(view, filter) {
  byId("compared").hidden = data.filters.length < 2 && !byId("compared").querySelector(".note");
  byId("intervals").hidden = !Object.keys(data.filters[0].leaders).length;
  byId("grids").hidden = !filter.grid;
  byId("agreement").hidden = !filter.agreement.length;
  showCompared(filter);
  showIntervals(view, filter);
  if (filter.grid) showGrids(view, filter);
  showAgreement(filter);

  // Buttons, since a link to "#section" would replace the view.
  const headings = [...document.querySelectorAll("body > .part:not([hidden]) > h2")];
  document.querySelector("nav").replaceChildren(...headings.map((heading) =>
    link(heading.textContent, () => heading.scrollIntoView())));
}

const link = (text, onclick) => Object.assign(make("button", { class: "link" }, text), { onclick });
const tableRow = (tag, cells, attributes = {}) => make("tr", attributes, cells.map((cell) => make(tag, {}, cell)));
const tableParts = (titles, rows) => [make("thead", {}, tableRow("th", titles)), make("tbody", {}, rows)];

/** The values of the filter's tag, one under another, each with its own leaders. */
function showCompared(filter) {
  const tag = filter.tag ?? data.filters[1]?.tag, names = Object.keys(data.detectors);
  const leadersOf = (map) => {
    const places = ranking(map?.values ?? []), shown = places.slice(0, 3);
    const tied = places.slice(3).filter(({ rank }) => rank === shown.at(-1).rank).length;
    return (shown.map(({ name }) => name).join(", ") || "none above zero") + (tied ? ` (${tied} more tied)` : "");
  };
  const rows = data.filters.filter((other) => other.tag === tag || !other.tag).map((other) => tableRow(
    "td",
    [link(other.label, () => go({ filter: other.key })), `${other.count}`, percent(other.accuracy), ...names.map((name) => leadersOf(other.maps[name]))],
    { class: other === filter ? "current" : "" }));
  byId("compared").querySelector("table").replaceChildren(...tableParts(["Items", "Count", GRADED, ...names.map((name) => `Top by ${name}`)], rows));
}

function showIntervals(view, filter) {
  const panels = Object.entries(filter.maps).map(([name, map]) => {
    const leaders = filter.leaders[name];
    const parts = leaders ? intervalTable(name, leaders, map, view)
      : make("p", { class: "note" }, map?.note ?? (map?.count > 1 ? "No head is above zero." : "An interval needs at least two items."));
    return make("section", { "data-intervals": name }, make("h3", {}, `${name}, ${filter.label}`), parts);
  });
  byId("intervals").querySelector(".row").replaceChildren(...panels);
}

function intervalTable(detector, { rows, scope, settled }, map, view) {
  const least = Math.min(0, ...rows.map(({ low }) => low)), most = Math.max(...rows.flatMap(({ score, high }) => [score, high]));
  const at = (value) => (100 * (value - least)) / (most - least), places = ranking(map.values);
  const lines = rows.map(({ head, score, low, high, stability }) => {
    const bar = make("div", { class: "interval" },
      make("s", { style: `left:${at(0)}%` }),
      low === null ? [] : make("i", { style: `left:${at(low)}%;right:${100 - at(high)}%` }),
      make("b", { style: `left:${at(score)}%` }));
    const choose = link(head, () => {
      go({ head, detector, map: "mean" });
      byId("head").scrollIntoView();
    });
    const cells = [rankLabel(places.find(({ name }) => name === head)), choose, number(score), bar, `${number(low)} to ${number(high)}`, percent(stability)];
    return tableRow("td", cells, { class: head === view.head ? "current" : "" });
  });
  const note = `In ${data.detectors[detector].unit}; mean of ${counted(map.count, "item")}. Intervals: ${scope}. ` +
    `On average it takes ${counted(settled, "item")} to find 90% of these heads.`;
  return [make("table", { class: "plain" }, tableParts(["", "Head", "Score", "", "95% interval", "Stays"], lines)), make("p", { class: "note" }, note)];
}

function showGrids({ detector, head }, { grid, label }) {
  function panel(title, packed, unit) {
    const values = unpack(packed), reach = unit ? largest(values) : 1;
    const cell = (value) => make("td", { style: colour(value, reach) }, unit ? number(value) : percent(value));
    const rows = grid.depths.map((depth, d) =>
      make("tr", {}, make("th", {}, depth <= 1 ? percent(depth) : `${depth}`), grid.lengths.map((_, l) => cell(values[d * grid.lengths.length + l]))));
    const table = make("table", {}, tableParts(["", ...grid.lengths.map((n) => n.toLocaleString("en"))], rows));
    return make("section", {}, make("h3", {}, `${title}, ${label}`), table, make("p", { class: "note" }, unit ? `Mean score, in ${unit}.` : "Share of the items in each cell."));
  }
  const held = grid.heads[detector] ?? {}, shown = head in held ? head : Object.keys(held)[0];
  const panels = [panel(GRADED, grid.accuracy)];
  if (shown) panels.push(panel(`${detector} score of ${shown}`, held[shown], data.detectors[detector].unit));
  if (shown && shown !== head) panels[1].append(make("p", { class: "note" }, `This is the leader. ${head} is not in the top ${data.top}, and has no grid.`));
  byId("grids").querySelector(".row").replaceChildren(...panels);
}

function showAgreement({ agreement, label }) {
  const rows = agreement.map(({ first, second, overlap, correlation }) => tableRow("td", [`${first} and ${second}`, `${overlap}`, correlation?.toFixed(2) ?? "–"]));
  byId("agreement").querySelector("p").textContent = `On the mean scores of ${label}.`;
  byId("agreement").querySelector("table").replaceChildren(...tableParts(["Pair", `Shared of top ${data.top}`, "Rank correlation"], rows));
}
