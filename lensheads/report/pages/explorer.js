/* The explorer. Its view: detector; filter (which items a mean covers); map ("mean" or "item");
 * item (whose words are shown); head.
 */
const detectors = Object.keys(data.detectors), [everything] = data.filters;
for (const { maps } of [...data.filters, ...data.items]) {
  for (const map of Object.values(maps)) if (map) map.values = unpack(map.values);
}

const filterOf = (view) => data.filters.find(({ key }) => key === view.filter);
const itemsOf = (view) => data.items.filter(({ index }) => filterOf(view).traced.includes(index));
const itemOf = (view) => data.items.find(({ key }) => key === view.item);
const mapOf = (view) => (view.map === "item" ? itemOf(view) : filterOf(view)).maps[view.detector];
const paint = headPanel(byId("map"));

function settle(asked) {
  const view = {
    detector: pick(asked.detector, detectors, detectors.includes("locos") ? "locos" : detectors[0]),
    filter: pick(asked.filter, data.filters.map(({ key }) => key)),
  };
  const items = itemsOf(view);
  view.item = items.length ? pick(asked.item, items.map(({ key }) => key)) : null;
  // A handful of items opens on the first of them, and more open on their mean.
  const fewItems = data.items.length === everything.count;
  view.map = items.length ? pick(asked.map, everything.count > 1 ? ["mean", "item"] : ["item"], fewItems ? "item" : "mean") : "mean";
  view.head = pick(asked.head, headNames(), ranking(mapOf(view)?.values ?? [])[0]?.name ?? "L0H0");
  return view;
}

function draw(view) {
  const filter = filterOf(view), item = itemOf(view), map = mapOf(view);
  const means = everything.count > 1 || !item ? [["mean", `mean of ${counted(filter.maps[view.detector]?.count ?? 0, "item")}`]] : [];
  fillMenu(byId("map-of"), [...means, ...(item ? [["item", "the item shown"]] : [])]);
  fillMenu(byId("item"), itemsOf(view).map(({ key }) => [key, key]));
  byId("map-of").parentNode.hidden = byId("map-of").length < 2;
  byId("item").parentNode.hidden = !item;
  byId("lead").textContent = describe(filter);
  byId("about").textContent = data.detectors[view.detector].about;
  const held = new Set(item?.heads);
  paint({
    values: map?.values ?? headNames().map(() => NaN),
    unit: data.detectors[view.detector].unit,
    chosen: view.head,
    note: map ? map.note : "Nothing here was scored by this detector.",
    marked: (name) => Boolean(item) && !held.has(name) && !Number.isNaN(map?.values[headIndex(name)]),
    mark: "No token detail on this item.",
  });
  byId("head").textContent = headTitle(view.head);
  showRanks(view, filter, item);
  showItem(item, view.head, filter);
  showSummaries(view, filter);
}

function describe(filter) {
  const which = filter === everything ? "" : ` with ${filter.label}`;
  const dropped = Object.entries(filter.dropped).map(([why, count]) => ` ${count} dropped, because ${why}.`);
  return `${counted(filter.count, "item")}${which}.${dropped.join("")}${filter.grading.map((line) => ` ${line}.`).join("")}`;
}

/** The head's score and rank on the item whose words are shown, and beside them, the map's mean. */
function showRanks(view, filter, item) {
  const counts = new Set(Object.values(filter.maps).map((map) => map?.count ?? 0));
  const [count] = counts, even = counts.size === 1;
  const groups = item ? [{ kind: "item", title: "On this item", maps: item.maps }] : [];
  if (view.map === "mean") groups.push({ kind: "mean", title: even ? `Mean of ${counted(count, "item")}` : "Mean", maps: filter.maps });

  function cells({ kind, maps }, name) {
    const values = maps[name]?.values ?? [], value = values[headIndex(view.head)];
    const place = ranking(values).find((place) => place.name === view.head);
    const rank = place ? `${rankLabel(place)} of ${values.filter((v) => !Number.isNaN(v)).length}` : "–";
    const hint = place ? "" : "Only heads above zero are ranked.";
    const over = kind === "mean" && !even ? make("span", { class: "note" }, ` (${counted(maps[name]?.count ?? 0, "item")})`) : [];
    return [make("td", { class: `${kind} score` }, number(value), over), make("td", { class: `${kind} rank`, title: hint }, rank)];
  }
  byId("ranks").replaceChildren(
    make("thead", {},
      make("tr", {}, make("td", {}), groups.map(({ title }) => make("th", { colspan: 2 }, title))),
      make("tr", { class: "note" }, ["", ...groups.flatMap(() => ["score", "rank"])].map((text) => make("td", {}, text)))),
    make("tbody", {}, detectors.map((name) =>
      make("tr", { "data-detector": name }, make("th", {}, name), groups.flatMap((group) => cells(group, name))))));
}

function showItem(item, head, filter) {
  const facts = !item ? {} : {
    Item: item.id.length > 30 ? item.id : null, // the menu may cut a long one short
    Question: item.question,
    Answer: item.answer,
    "Own reply": item.reply,
    Graded: grades(item),
    Dropped: item.dropped && `because ${item.dropped}`,
  };
  byId("asked").replaceChildren(...Object.entries(facts).filter(([, text]) => text !== null).map(([label, text]) =>
    make("tr", {}, make("th", {}, label), make("td", {}, make("bdi", { dir: direction(text) }, text)))));
  byId("rest").hidden = !item?.rest;
  byId("rest").lastChild.textContent = item?.rest ?? "";

  const held = item?.heads.includes(head);
  byId("legend").hidden = !held;
  byId("tokens").replaceChildren(...(held ? sentenceTable(item, head) : []));
  byId("missing").replaceChildren(...(held ? [] : howToTrace(item, head, filter)));
}

function grades({ correct, replyCorrect }) {
  const said = [];
  if (correct !== null && data.supplied) said.push(`The answer is ${correct ? "" : "not "}the model’s top prediction.`);
  if (replyCorrect !== null) said.push(`Its own reply ${replyCorrect ? "holds" : "lacks"} the answer.`);
  return said.join(" ") || null;
}

function howToTrace(item, head, filter) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const here = decodeURIComponent(location.pathname).replace(/\/[^/]*$/, "").replace(/^\/(?=\w:)/, "");
  const folder = data.inFolder && location.protocol === "file:" ? here : "RESULT_DIR";
  const words = ["lensheads", "trace", data.model, folder, "--heads", head, "--item", item?.id ?? filter.example];
  const why = item
    ? `${head} has no token detail here. To stay small, the page holds it for ${counted(item.heads.length, "head")} on this item.`
    : "None of these items has token detail.";
  return [
    make("p", {}, `${why} This command adds it to a saved result (for a local model, give its path):`),
    make("p", {}, make("code", { id: "command" }, words.flatMap((word) => [make("span", {}, quoted(word)), " "]))),
    make("p", { class: "note" }, "In Python: ", make("code", {}, `lh.trace(model, item, "${head}").plot()`)),
  ];
}

fillMenu(byId("detector"), detectors.map((name) => [name, name]));
for (const label of document.querySelectorAll(".filter")) {
  fillMenu(label.lastChild, data.filters.map(({ key, label, count }) => [key, `${label} (${count})`]));
  label.hidden = data.filters.length < 2;
}
holdView(settle, draw);
