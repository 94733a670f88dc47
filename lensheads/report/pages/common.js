/* What all pages share. Each function is described where it is defined.
 *
 *   common.js   data, byId, make, unpack, range, largest, visible, number, percent, counted, colour, scale
 *   view.js     holdView, go, pick, fillMenu: the view lives in the address, and menus follow it
 *   heads.js    headPanel: the map with its scale and leaders; headMap, ranking, headName, headIndex, headTitle
 *   tokens.js   tokenRun: text in any script, coloured by a value for each token
 *
 * A page's script has this shape:
 *
 *   const paint = headPanel(byId("map")), run = tokenRun(data.tokens);
 *   holdView(
 *     (asked) => ({ head: pick(asked.head, headNames(), "L0H0") }),
 *     (view) => {
 *       paint({ values, unit: "logits", chosen: view.head });
 *       byId("text").replaceChildren(run.draw(valuesOf(view.head)));
 *     });
 */
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** An element. Children are nodes or strings, so text can never become markup. */
function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

function bytesOf(base64) {
  const raw = atob(base64), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return bytes;
}

const unpack = (text) => new Float32Array(bytesOf(text).buffer);
const range = (count) => Array.from({ length: count }, (_, i) => i);
const largest = (values) => values.reduce((most, v) => (Math.abs(v) > most ? Math.abs(v) : most), 0);
const visible = (token) => token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");
const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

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
  // The shadow keeps the tail of a white letter visible where it overhangs its cell.
  return `background:rgb(${mixed})` + (strength > 0.7 ? `;color:#fff;text-shadow:0 0 2px rgb(${mixed})` : "");
}

function scale(reach, unit, signed = true) {
  const ends = make("span", { class: "scale" }, number(signed ? -reach : 0), make("i", { class: signed ? "" : "unsigned" }), number(reach));
  return make("div", { class: "note" }, ends, unit);
}
