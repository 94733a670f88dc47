/* The view is {colour, head, position}: the score that colours the heads, and whose maps to show. */
const scores = new Map(data.scores.map((score) => [score.name, { ...score, values: unpack(score.values) }]));
const positions = data.maps.copying.positions;
const paint = headPanel(byId("map"));
const fill = (id, ...children) => byId(id).replaceChildren(...children);

const GROUPS = { copying: "Own token", relation: "Relations", type: "Types of head" };
for (const [kind, label] of Object.entries(GROUPS)) {
  const options = data.scores.filter((score) => score.kind === kind).map(({ name }) => new Option(name));
  if (options.length) byId("colour").append(make("optgroup", { label }, options));
}
fill("choice", ...headNames().map((name) => new Option(headTitle(name), name)));
fill("position", ...["mean", ...positions].map((label) => new Option(label)));

/** A score's colours. Copying and suppression are two ends of one scale, so that neither looks idle. */
function shades({ name, kind, values }) {
  if (kind !== "copying") return values;
  const opposite = scores.get(name === "copying" ? "suppression" : "copying").values;
  return values.map((value, i) => Math.max(value, 0) - Math.max(opposite[i], 0));
}

function explanation({ name, kind, about }) {
  if (kind === "type") return about;
  if (kind === "relation") return "The share of sources whose partner beats all the other sources and partners.";
  const [blue, red] = name === "copying" ? ["highest", "lowest"] : ["lowest", "highest"];
  return `Blue heads push a source’s own token ${blue}, by this mean margin. Red heads push it ${red}. White heads do neither.`;
}

/** A table of cells. `expected` has a column to box for each row; each row's maximum among `compared` gets a dot. */
function matrix(rows, columns, values, { reach = largest(values), expected = [], compared = [] }) {
  const roomy = columns.length <= 16, numbered = columns.length <= 26;
  const decimals = Math.max(0, Math.min(6, (roomy ? 2 : 1) - Math.floor(Math.log10(reach || 1))));
  const short = (value) => value.toFixed(decimals).replace(/^-(?=[0.]+$)/, "").replace(/^(-?)0\.(?=\d\d)/, "$1.");
  const digits = short(-reach).length;
  const row = (label, r) => {
    const cells = values.subarray(r * columns.length, (r + 1) * columns.length);
    const best = compared.reduce((most, c) => (cells[c] > cells[most] ? c : most), compared[0]);
    return make("tr", {}, make("th", {}, make("bdi", {}, visible(label))), Array.from(cells, (value, c) => {
      const title = `${visible(label)} → ${visible(columns[c])}: ${number(value)}`;
      const marks = `${expected[r] === c ? "own" : ""} ${best === c ? "best" : ""}`;
      return make("td", { class: marks, style: colour(value, reach), title }, numbered ? short(value) : "");
    }));
  };
  const long = !roomy || columns.some((label) => label.length > 3);
  const style = `--columns:${columns.length};--digits:${Math.max(3, digits)};--least:${numbered ? 4.5 * digits + 2 : 9}px`;
  const heading = (label) => make("th", {}, make("span", { dir: "auto" }, visible(label)));
  return make(
    "table",
    { class: long ? "matrix long" : "matrix", style },
    make("thead", {}, make("tr", {}, ["", ...columns].map(heading))),
    make("tbody", {}, rows.map(row)),
  );
}

function bars(labels, values) {
  const known = values.filter(Number.isFinite);
  const low = Math.min(0, ...known), span = Math.max(0, ...known) - low || 1;
  return make("table", { class: "bars" }, Array.from(values, (value, i) => {
    const place = `margin-left:${(100 * (Math.min(0, value) - low)) / span}%;width:${(100 * Math.abs(value || 0)) / span}%`;
    const bar = make("i", { style: `${colour(Math.sign(value), 1)};${place}` });
    return make("tr", {}, make("th", {}, labels[i]), make("td", { class: "track" }, bar), make("td", {}, number(value)));
  }));
}

/** All of a head's scores, each as dark as it is close to the best head's. A click colours by it. */
function showProfile(view) {
  fill("profile", ...[...scores.values()].map(({ name, kind, values, unit }) => {
    const value = values[headIndex(view.head)], best = values.reduce((most, v) => (v > most ? v : most), 0);
    const look = { style: colour(Math.max(value, 0), best), title: unit, "aria-pressed": name === view.colour };
    const button = make("button", look, `${name} ${kind === "copying" && value <= 0 ? "none" : number(value)}`);
    button.onclick = () => go({ colour: name });
    return button;
  }));
}

function showCells(maps, head, position) {
  const { rows, columns, expected, compared } = maps, width = columns.length;
  const byToken = unpack(head.token), byPosition = unpack(head.position ?? "");
  const reach = largest(byToken.map((value, i) =>
    largest([value, ...maps.positions.map((_, p) => value + byPosition[p * width + (i % width)])])));
  const options = { reach: Math.max(reach, largest(byPosition)), expected, compared };
  const source = maps.state === "embedding"
    ? "Sources are embeddings, with no norm or bias."
    : "Sources are the residual stream after block 0, or for layer 0, before it. Norms are frozen at a typical scale, and logits are centred.";
  fill("state", `${source} Rows are sources, and columns are outputs. A box marks the token that a row should favour, and a dot the one that it does.`);
  fill("scale", scale(options.reach, maps.unit));
  fill("token-only", matrix(rows, columns, byToken, options));
  fill("absent", maps.absent ? `There are no maps by position: ${maps.absent}.` : "");
  fill("singular", bars(range(10).map((i) => `${i + 1}`), unpack(head.singular)));
  byId("by-position").hidden = !head.position;
  if (!head.position) return;
  const among = position === "mean" ? range(positions.length) : [positions.indexOf(position)];
  const added = range(width).map((c) => among.reduce((sum, p) => sum + byPosition[p * width + c], 0) / among.length);
  fill("token-position", matrix(rows, columns, byToken.map((value, i) => value + added[i % width]), options));
  fill("position-only", matrix(positions, columns, byPosition, { ...options, expected: [] }));
}

function showMargins({ rows, columns, expected, unit }, head, isRelation) {
  const label = (row, r) => [make("bdi", {}, visible(row)), ...(isRelation ? [" → ", make("bdi", {}, visible(columns[expected[r]]))] : [])];
  const rule = isRelation ? "The partner’s value, minus the largest of all the other sources’ and partners’" : "A source’s own value, minus the largest of the other sources’";
  byId("with-margins").hidden = !expected.length;
  fill("margin-note", `${rule}, in ${unit}.`);
  fill("margins", bars(rows.map(label), unpack(head.margins)));
}

function showQK({ verdict, positions, values, toSelf, answer, toAnswer }) {
  const digits = range(10).map(String);
  fill("qk-verdict", verdict);
  fill("to-self", `The score of each digit (columns) at each position (rows). ANS scores itself ${number(toSelf)}, and a digit must beat that to be read.`);
  fill("qk-scores", matrix(positions, digits, unpack(values), {}));
  fill("answer-note", toAnswer && `Attention to the ${answer}, over the lists with each ${answer}.`);
  fill("to-answer", bars(digits, unpack(toAnswer)));
}

function settle(asked) {
  const colour = scores.size ? pick(asked.colour, [...scores.keys()]) : null;
  const leader = (colour && ranking(scores.get(colour).values).find(({ name }) => data.mapped.includes(name))?.name) ?? data.mapped[0];
  const position = positions.length ? pick(asked.position, ["mean", ...positions]) : null;
  return { colour, head: pick(asked.head, headNames(), leader), position };
}

function draw(view) {
  const score = scores.get(view.colour), isRelation = score?.kind === "relation";
  const values = score ? shades(score) : headNames().map((name) => (data.mapped.includes(name) ? 0 : NaN));
  const note = score ? undefined : "These maps have no margins to colour the heads by.";
  // Shares run to 1. Margins run to the leader's, so that strong copiers do not pale the suppressors.
  const reach = score?.kind === "copying" ? (ranking(values)[0]?.value ?? largest(values)) : Number(Boolean(score));
  paint({ values, unit: score?.unit, chosen: view.head, note, reach });
  fill("about", score ? explanation(score) : "");

  const maps = data.maps[isRelation ? view.colour : "copying"], head = maps.heads[view.head];
  fill("head", headTitle(view.head));
  fill("verdict", head?.verdict ?? "This head was not mapped.");
  showProfile(view);
  byId("detail").hidden = !head;
  if (!head) return;
  byId("cells").hidden = byId("with-singular").hidden = !head.token;
  const tokens = maps.ready ? `pairs="${view.colour}"` : isRelation ? "pairs=pairs" : "sources=sources";
  fill("left-out", ...(head.token ? [] : [
    "To stay small, this page leaves out the cells of this map. To see them, run ",
    make("code", {}, `lh.ov_map(model, "${view.head}", ${tokens}).plot()`),
  ]));
  if (head.token) showCells(maps, head, view.position);
  showMargins(maps, head, isRelation);
  byId("qk").hidden = !data.qks[view.head];
  if (data.qks[view.head]) showQK(data.qks[view.head]);
}

holdView(settle, draw);
