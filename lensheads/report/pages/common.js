const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

/** An element. Children are nodes or strings, so text can never become markup. */
function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

function unpack(text) {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return new Float32Array(bytes.buffer);
}

const range = (count) => Array.from({ length: count }, (_, i) => i);
const largest = (values) => values.reduce((most, v) => (Math.abs(v) > most ? Math.abs(v) : most), 0);
const headName = (index) => `L${Math.floor(index / data.heads)}H${index % data.heads}`;
const visible = (token) => token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");

function number(value) {
  if (!Number.isFinite(value)) return "–";
  if (Math.abs(value) < 1e-9) return "0";
  return Math.abs(value) < 1e-4 ? value.toExponential(2) : String(Number(value.toPrecision(3)));
}

/** Red below zero and blue above, at full strength at ±reach. Absent values are hatched. */
function colour(value, reach) {
  if (Number.isNaN(value)) return "background:repeating-linear-gradient(45deg,#bbb 0 2px,#eee 2px 5px)";
  const strength = Math.min(1, Math.abs(value) / (reach || 1));
  const full = value < 0 ? [178, 24, 43] : [33, 102, 172];
  const mixed = full.map((channel) => Math.round(255 + (channel - 255) * strength));
  return `background:rgb(${mixed})` + (strength > 0.7 ? ";color:#fff" : "");
}

function scale(reach, unit) {
  const ends = make("span", { class: "scale" }, number(-reach), make("i", {}), number(reach));
  return make("div", { class: "note" }, ends, unit);
}

/** The layer-by-head map, with layer 0 at the bottom. Returns a function that paints it. */
function headMap(holder, choose) {
  const { layers, heads } = data;
  const size = (room, count, most) => `${Math.max(5, Math.min(most, Math.floor(room / count)))}px`;
  const tick = (i, count) => make("th", {}, make("span", {}, i % Math.ceil(count / 16) ? "" : `${i}`));
  const cells = range(layers * heads).map((i) => make("td", { role: "gridcell", "data-head": headName(i) }));
  const rows = range(layers).reverse().map((layer) =>
    make("tr", {}, tick(layer, layers), cells.slice(layer * heads, (layer + 1) * heads)));
  const table = make(
    "table",
    { class: "map", role: "grid", "aria-label": "Heads by layer", style: `--wide:${size(250, heads, 44)};--high:${size(360, layers, 36)}` },
    make("tbody", {}, rows),
    make("tfoot", {}, make("tr", {}, make("th", {}), range(heads).map((head) => tick(head, heads)))),
  );
  holder.append(table, make("p", { class: "note" }, "Layers run up, and heads across. Click a head, or Tab to the map and use the arrow keys."));

  table.onclick = ({ target }) => cells.includes(target) && choose(cells.indexOf(target));
  table.onkeydown = (event) => {
    const move = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    const from = cells.indexOf(event.target), within = (i, count) => Math.max(0, Math.min(count - 1, i));
    const to = within(Math.floor(from / heads) + move[0], layers) * heads + within((from % heads) + move[1], heads);
    choose(to);
    cells[to].focus();
  };
  return (values, reach, chosen) =>
    cells.forEach((cell, i) => {
      cell.style.cssText = colour(values[i], reach);
      cell.title = cell.ariaLabel = `${headName(i)}: ${number(values[i])}`;
      cell.tabIndex = i === chosen ? 0 : -1;
      cell.ariaSelected = i === chosen;
    });
}
