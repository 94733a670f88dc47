/* Heads. Values are flat, layer by layer, and NaN where a head is absent.
 * The page's data gives `layers` and `heads`, and perhaps `types`: {"L5H5": "induction"}.
 */
const headName = (index) => `L${Math.floor(index / data.heads)}H${index % data.heads}`;
const headNames = () => range(data.layers * data.heads).map(headName);

/** The place of a head's value, or -1 if the model has no such head. */
function headIndex(name) {
  const [, layer, head] = /^L(\d+)H(\d+)$/.exec(name) ?? [];
  return layer < data.layers && head < data.heads ? layer * data.heads + Number(head) : -1;
}

const headTitle = (name) => (data.types?.[name] ? `${name} (${data.types[name]})` : name);

/** The heads above zero, best first, as {index, name, value, rank, tied}. Ties share a rank. */
function ranking(values) {
  const order = range(values.length).filter((i) => values[i] > 0).sort((a, b) => values[b] - values[a]);
  const places = order.map((index, i) => ({ index, name: headName(index), value: values[index], rank: i + 1, tied: false }));
  places.forEach((place, i) => {
    const above = places[i - 1];
    if (!above || above.value - place.value > 2e-7 * above.value) return; // more than float32's rounding
    place.rank = above.rank;
    place.tied = above.tied = true;
  });
  return places;
}

const rankLabel = ({ rank, tied }) => `${tied ? "=" : ""}${rank}`;

/** Choose a head: the view's key `head` gets its name. */
function chooseHead(name) {
  go({ head: name });
  revealDetail();
}

/** The map with its scale and its leaders. Returns paint({values, unit, chosen, ...}).
 *
 * chosen: a head's name. reach: the end of the scale. note: shown above the map, such as why it is
 * all zero. marked(name): whether a head gets a dot, which `mark` explains. most: how many leaders.
 */
function headPanel(holder) {
  const [reason, map, key, leaders] = ["reason", "", "key", "leaders"].map((name) => make("div", { class: name }));
  holder.append(reason, map, key, leaders);
  const paintMap = headMap(map, (index, byKey) =>
    byKey ? go({ head: headName(index) }, { replace: true }) : chooseHead(headName(index)));

  return ({ values, unit, chosen, reach = largest(values), note, marked = () => false, mark, most = 10 }) => {
    paintMap(values, reach, headIndex(chosen), marked);
    reason.replaceChildren(note ?? (largest(values) ? "" : "Every value is zero."));
    key.replaceChildren(reach ? scale(reach, unit, values.some((value) => value < 0)) : "");
    if (mark && headNames().some(marked)) key.append(make("p", { class: "note" }, `• ${mark}`));

    const focused = leaders.contains(document.activeElement);
    const list = (places, label) => make("div", { class: "heads" }, places.map((place) => {
      const { name, index } = place, type = data.types?.[name];
      const button = make("button", { "data-leader": name, "aria-pressed": name === chosen },
        make("small", {}, label(place)), ` ${name}${marked(name) ? " •" : ""} `, make("small", {}, number(values[index])),
        type ? make("em", {}, type) : []);
      button.onclick = () => chooseHead(name);
      return button;
    }));
    const above = ranking(values), top = above.slice(0, most);
    const cut = above.slice(most).filter(({ rank }) => rank === top.at(-1)?.rank).length;
    const below = ranking(values.map((v) => -v)).slice(0, 4).filter(({ value }) => value > reach / 10);
    leaders.replaceChildren(make("h3", {}, "Top heads"), top.length ? list(top, rankLabel) : "No head is above zero.");
    if (cut) leaders.append(make("p", { class: "note" }, `${cut} more tied with the last.`));
    if (below.length) leaders.append(make("h3", {}, "Most negative"), list(below, () => ""));
    if (focused) leaders.querySelector('[aria-pressed="true"]')?.focus({ preventScroll: true });
  };
}

/** The bare map, with layer 0 at the bottom. It calls choose(index, byKey), and returns a painter. */
function headMap(holder, choose) {
  const { layers, heads } = data;
  const high = Math.max(5, Math.min(30, Math.floor(300 / layers)));
  const tick = (i, count, most) => make("th", {}, make("span", {}, i % Math.ceil(count / most) ? "" : `${i}`));
  const cells = headNames().map((name) => make("td", { role: "gridcell", "data-head": name }));
  const rows = range(layers).reverse().map((layer) =>
    make("tr", {}, tick(layer, layers, 16), cells.slice(layer * heads, (layer + 1) * heads)));
  const table = make(
    "table",
    { class: "map", role: "grid", "aria-label": "Heads by layer", style: `--high:${high}px;max-width:${18 + 44 * heads}px` },
    make("tbody", {}, rows),
    make("tfoot", {}, make("tr", {}, make("th", {}), range(heads).map((head) => tick(head, heads, 12)))),
  );
  holder.append(table, make("p", { class: "note" }, "Layers run up, and heads across. Click a head, or use the arrow keys."));

  table.onclick = ({ target }) => cells.includes(target) && choose(cells.indexOf(target), false);
  table.onkeydown = (event) => {
    const move = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move || event.altKey || event.metaKey) return; // with those, an arrow means Back or Forward
    event.preventDefault();
    const from = cells.indexOf(event.target), within = (i, count) => Math.max(0, Math.min(count - 1, i));
    const to = within(Math.floor(from / heads) + move[0], layers) * heads + within((from % heads) + move[1], heads);
    choose(to, true);
    cells[to].focus();
  };
  return (values, reach, chosen, marked = () => false) =>
    cells.forEach((cell, i) => {
      cell.style.cssText = colour(values[i], reach);
      cell.classList.toggle("marked", marked(headName(i)));
      cell.title = cell.ariaLabel = `${headTitle(headName(i))}: ${number(values[i])}`;
      cell.tabIndex = i === Math.max(0, chosen) ? 0 : -1;
      cell.ariaSelected = i === chosen;
    });
}
