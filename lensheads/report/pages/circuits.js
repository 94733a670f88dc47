const names = range(data.layers * data.heads).map(headName);
const headMenu = byId("choice"), positionMenu = byId("position");
for (const name in data.maps) headMenu.add(new Option(name, names.indexOf(name)));
const positiveShare = names.map((name) =>
  name in data.maps ? unpack(data.maps[name].margins).filter((m) => m > 0).length / data.sources.length : NaN);
const paintMap = headMap(byId("map"), show);

function matrix(rows, columns, values, reach, own = [], best = []) {
  const short = (v) => v.toFixed(reach < 2 ? 2 : reach < 20 ? 1 : 0).replace(/^-(?=[0.]+$)/, "");
  const cell = (r, c) => {
    const value = values[r * columns.length + c];
    const marks = `${own[r] === c ? "own" : ""} ${best[r] === c ? "best" : ""}`;
    const title = `${visible(rows[r])} → ${visible(columns[c])}: ${number(value)}`;
    return make("td", { class: marks, style: colour(value, reach), title }, short(value));
  };
  return make(
    "table",
    { class: columns.some((label) => label.length > 3) ? "matrix long" : "matrix" },
    make("thead", {}, make("tr", {}, ["", ...columns].map((label) => make("th", {}, visible(label))))),
    make("tbody", {}, rows.map((label, r) => make("tr", {}, make("th", {}, visible(label)), columns.map((_, c) => cell(r, c))))),
  );
}

function bars(labels, values) {
  const low = Math.min(0, ...values), span = Math.max(0, ...values) - low || 1;
  return make("table", { class: "bars" }, Array.from(values, (value, i) => {
    const place = `margin-left:${(100 * (Math.min(0, value) - low)) / span}%;width:${(100 * Math.abs(value)) / span}%`;
    const bar = make("i", { style: `${colour(Math.sign(value), 1)};${place}` });
    return make("tr", {}, make("th", {}, visible(labels[i])), make("td", { class: "track" }, bar), make("td", {}, number(value)));
  }));
}

function show(index) {
  paintMap(positiveShare, 1, index);
  const head = data.maps[names[index]];
  headMenu.value = index;
  byId("head").textContent = names[index];
  byId("verdict").textContent = head?.verdict ?? "This head was not mapped.";
  for (const id of ["state", "scale", "absent", "token-only", "position-only", "margins", "singular"]) byId(id).replaceChildren();
  byId("both").hidden = !head?.positions.length;
  byId("qk").hidden = !head?.qk;
  if (!head) return;

  const state = head.state === "embedding" ? "Sources are embeddings, with no norm or bias." : "Sources are the residual stream after block 0, through the model’s norms.";
  byId("state").textContent = `${state} Rows are sources, and columns are output logits. A box marks a source’s own token, and an underline marks the row’s maximum among the sources.`;
  const values = Object.fromEntries(Object.entries(head.views).map(([name, view]) => [name, unpack(view.values)]));
  const reach = largest(Object.values(values).map(largest));
  const draw = (name, rows, own, skip = 0) => matrix(
    rows, data.outputs, values[name].subarray(skip * data.outputs.length), reach, own, head.views[name].argmax.slice(skip));
  byId("scale").append(scale(reach, "logits"));
  byId("token-only").append(draw("token_only", data.sources, data.own));
  byId("absent").textContent = head.absent ? `There is no such map: ${head.absent}.` : "What the position adds, whatever token stands there.";
  if (!head.absent) {
    if (!positionMenu.length) ["mean", ...head.positions].forEach((label, i) => positionMenu.add(new Option(label, i - 1)));
    const at = Number(positionMenu.value);
    const both = at < 0 ? draw("position_mean", data.sources, data.own) : draw("token_position", data.sources, data.own, at * data.sources.length);
    byId("token-position").replaceChildren(both);
    byId("position-only").append(draw("position_only", head.positions, []));
  }
  const singular = unpack(head.singular).subarray(0, 10);
  byId("margins").append(bars(data.sources, unpack(head.margins)));
  byId("singular").append(bars(range(10).map((i) => `${i + 1}`), singular));
  if (head.qk) showQK(head.qk);
}

function showQK({ values, toSelf, toMax, verdict }) {
  const scores = unpack(values), digits = range(10).map(String);
  byId("qk-verdict").textContent = verdict;
  byId("to-self").textContent = `The score of each digit (columns) at each position (rows). ANS scores itself ${number(toSelf)}, and a digit must beat that to be read.`;
  byId("qk-scores").replaceChildren(matrix(data.digitPositions.map(String), digits, scores, largest(scores)));
  byId("to-max").replaceChildren(bars(digits, unpack(toMax)));
}

headMenu.onchange = positionMenu.onchange = () => show(Number(headMenu.value));
show(Number(headMenu.value));
