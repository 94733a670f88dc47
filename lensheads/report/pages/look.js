/* The view: `at` is a position, and `head` a head's name or "all". The map is coloured by each
 * head's "total" push, or by its "attention" to or "push" from the token at `source`.
 */
const paint = headPanel(byId("map")), run = tokenRun(data.tokens), TOTALS = unpack(data.totals);
const POSITIONS = data.rows.map(({ position }) => position), HEADS = data.layers * data.heads;
const totalsOf = (row) => TOTALS.subarray(row * HEADS, (row + 1) * HEADS);
const PRESENT = headNames().filter((_, index) => !Number.isNaN(TOTALS[index]));
const token = (text) => make("span", { class: "token" }, visible(text));
const goalOf = (row) => data.rows[row].goal.flatMap((text, i) => [i ? " minus " : "", token(text)]);
const chance = (share) => (share < 1e-4 ? "<0.01%" : share < 0.01 ? `${(100 * share).toPrecision(1)}%` : share > 0.99 ? ">99%" : percent(share));
const pair = (text, value) => make("span", { class: "pair" }, token(text || "…"), " ", make("small", {}, value));
const scaleOf = (kind, reach) => (kind === "push" ? scale(reach, data.unit) : scale(reach, kind, false));
const goTo = (position) => POSITIONS.includes(position) && go({ at: position });

document.body.classList.toggle("spaced", data.spaced);
fillMenu(byId("at"), data.rows.map(({ position, token }) => [position, `${visible(token)} (position ${position})`]));
fillMenu(byId("choice"), [["all", "all heads"], ...PRESENT.map((name) => [name, headTitle(name)])]);
byId("to-all").onclick = () => go({ head: "all" });

function settle(asked) {
  const at = pick(asked.at, POSITIONS, data.focus), source = pick(asked.source, range(Number(at) + 1), "");
  return {
    at,
    head: pick(asked.head, PRESENT, "all"),
    colour: pick(asked.colour, source ? ["total", "attention", "push"] : ["total"]),
    source: source || null,
    cells: pick(asked.cells, ["attention", "push"]),
  };
}

function draw(view) {
  const row = POSITIONS.indexOf(Number(view.at)), one = view.head !== "all";
  for (const part of document.querySelectorAll(".one, #to-all")) part.hidden = !one;
  document.querySelector(".all").hidden = one;
  drawPrompt(row);
  drawMap(view, row);
  drawFinding(view.head, row);
  byId("delivers").replaceChildren(one ? "It delivers" : "Each source delivers");
  drawSources(view, row, "push");
  if (!one) return drawStory(row);
  drawSources(view, row, "attention");
  drawWrites(view.head, row);
  drawEveryPosition(view, row);
}

/** Put text in a box that scrolls. If the reader's place is out of sight, bring `shown` into it. */
function fillBox(box, text, shown) {
  const top = box.scrollTop;
  box.replaceChildren(text);
  box.classList.toggle("long", box.scrollHeight > box.clientHeight);
  box.scrollTop = top;
  const span = shown && box.querySelector(shown);
  if (span && (span.offsetTop < top || span.offsetTop + span.offsetHeight > top + box.clientHeight))
    box.scrollTop = span.offsetTop - box.clientHeight / 2 + span.offsetHeight / 2;
}

function drawPrompt(row) {
  const text = run.draw([], { choose: goTo, chosen: POSITIONS[row] }), rows = new Map(data.rows.map((r) => [r.position, r]));
  for (const span of text.children) {
    const held = rows.get(Number(span.dataset.position));
    if (!held) continue;
    span.textContent = visible(span.textContent.replaceAll("↵\n", "\n"));
    span.classList.remove("later");
    span.classList.toggle("right", held.right);
    span.classList.toggle("target", held.position >= data.length);
    span.dataset.next = visible(held.predicted[0]);
    span.style.setProperty("--sure", `rgb(0 158 115 / ${0.06 + 0.5 * held.probabilities[0]})`);
    span.title = `Position ${held.position}. Next: ${visible(held.predicted[0])} ${chance(held.probabilities[0])}`;
  }
  fillBox(byId("prompt"), text, ".chosen");
  const { predicted, probabilities } = data.rows[row];
  byId("predictions").replaceChildren(...predicted.map((name, i) => pair(name, chance(probabilities[i]))));
}

function drawMap({ head, colour: kind, source }, row) {
  const from = source && `${visible(data.tokens[source])} (${source})`, goal = data.rows[row].goal.map(visible).join(" minus ");
  fillMenu(byId("colour"), [["total", "whole push"], ...(source ? [["attention", `attention to ${from}`], ["push", `push from ${from}`]] : [])]);
  const cut = kind !== "total" && Object.values(data.cells).some(({ whole }) => !whole);
  paint({
    values: kind === "total" ? totalsOf(row) : headsAt(row, Number(source), kind),
    unit: { total: `${data.unit} toward ${goal}`, attention: `attention to ${from}`, push: `${data.unit} toward ${goal}, from ${from}` }[kind],
    chosen: head,
    most: data.leaders,
    note: cut ? "Small values were left out of this page, and show as 0 here." : undefined,
  });
}

function drawFinding(head, row) {
  const { given, probability, goal } = data.rows[row], totals = totalsOf(row);
  const whose = ` (${given ? "the target" : "the model’s prediction"}${goal.length > 1 ? " less its rival" : `, at ${chance(probability)}`})`;
  const push = head === "all" ? totals.reduce((sum, value) => sum + (value || 0), 0) : totals[headIndex(head)];
  const place = ranking(totals.map((value) => value * Math.sign(push))).find(({ name }) => name === head);
  const rank = place ? ` Of the heads that push ${push > 0 ? "up" : "down"}, it is number ${place.rank}.` : "";
  byId("head").replaceChildren(head === "all" ? "All heads" : headTitle(head), " at ", token(data.rows[row].token));
  byId("finding").replaceChildren(head === "all" ? "Together they push " : "It pushes ", ...goalOf(row), whose, " by ",
    make("b", { id: "total" }, number(push)), ` ${data.unit}.${rank}`);
}

/** The prompt up to the row's position, coloured by each source's attention or push. */
function drawSources({ head, source, colour: shown }, row, kind) {
  const values = valuesOf(head, row, kind), to = values.length;
  // Idle attention rests on the first token, and would leave all the others white.
  const later = run.reach(values, { from: 1, to }), reach = Math.max(later, Math.abs(values[0]) / 20);
  const text = run.draw(values, {
    to,
    reach,
    chosen: shown === kind ? source : null,
    choose: (position) => go(shown === kind && position === Number(source) ? { colour: "total", source: null } : { colour: kind, source: position }),
  });
  const notes = Math.abs(values[0]) > reach ? [`The first token, at ${number(values[0])}, is past the scale.`] : [];
  if (!blockOf(head).whole && values.includes(0)) {
    for (const span of text.children) span.title = span.title.replace(/: 0$/, ": left out");
    const sum = values.reduce((total, value) => total + value, 0);
    notes.push(`Small values are left out. Those shown add up to ${number(sum)}.`);
  }
  const strongest = values.findLastIndex((value) => Math.abs(value) >= 0.999 * later);
  fillBox(byId(kind), text, shown === kind ? ".chosen" : `[data-position="${strongest}"]`);
  const worthNaming = cellsOf(head, row).filter((cell) => Math.abs(cell[kind]) > reach / 50);
  const leaders = worthNaming.sort((a, b) => Math.abs(b[kind]) - Math.abs(a[kind])).slice(0, 4).map((cell) => {
    const link = make("a", { title: `Position ${cell.source}` }, pair(data.tokens[cell.source], number(cell[kind])));
    link.onclick = () => go({ colour: kind, source: cell.source });
    return link;
  });
  byId(`${kind}-key`).replaceChildren(scaleOf(kind, reach), leaders.length ? make("div", {}, "Largest:", leaders) : "", notes.join(" "));
}

/** A featured head's promoted and suppressed tokens, each as [text, logit]. */
function writesOf(head, row) {
  if (!data.writes[row][head]) return null;
  const [names, packed] = data.writes[row][head], logits = unpack(packed), pairs = names.map((name, i) => [name, logits[i]]);
  return { promotes: pairs.slice(0, pairs.length / 2), suppresses: pairs.slice(pairs.length / 2) };
}

function drawWrites(head, row) {
  const writes = writesOf(head, row);
  byId("write-unit").replaceChildren(writes ? `The tokens that its output moves most, in ${data.unit}.` : "");
  if (!writes) {
    const call = make("code", {}, `.writes("${head}", ${POSITIONS[row]})`), page = make("code", {}, `.explore("${head}")`);
    return byId("writes").replaceChildren(make("p", { class: "note" },
      "This page holds the promoted tokens of each position’s leading heads. For this one, call ", call, " or ", page, "."));
  }
  const reach = largest(Object.values(writes).flat().map(([, logit]) => logit)) || 1;
  byId("writes").replaceChildren(...Object.entries(writes).map(([verb, pairs]) =>
    make("table", { id: verb }, make("caption", {}, verb), pairs.map(([name, logit]) => make("tr", {},
      make("th", {}, visible(name)),
      make("td", { class: "track" }, make("i", { style: `width:${100 * Math.abs(logit) / reach}%;${colour(Math.sign(logit), 1)}` })),
      make("td", { class: "logit" }, number(logit)))))));
}

/** A line for each leading head: its pattern, its push, what it reads, and what it writes. */
function drawStory(row) {
  const totals = totalsOf(row), heads = Object.keys(data.writes[row]).sort((a, b) => totals[headIndex(b)] - totals[headIndex(a)]);
  const spaced = (parts) => parts.flatMap((part) => [part, " "]);
  const lines = heads.map((head) => {
    const push = totals[headIndex(head)], verb = push < 0 ? "suppresses" : "promotes";
    const read = cellsOf(head, row).sort((a, b) => b.attention - a.attention).slice(0, 2);
    const cells = [
      picture(head, "attention", 68).canvas,
      [make("button", { "data-story": head }, head), make("em", {}, data.types[head] ?? "")],
      number(push),
      spaced(read.map(({ source, attention }) => pair(data.tokens[source], percent(attention)))),
      [push < 0 ? make("small", {}, "suppresses ") : "", ...spaced(writesOf(head, row)[verb].slice(0, 3).map(([name]) => token(name)))],
    ];
    const line = make("tr", {}, cells.map((cell) => make("td", {}, cell)));
    line.onclick = () => chooseHead(head);
    return line;
  });
  const titles = ["", "head", "push", "reads", "promotes"].map((title) => make("th", {}, title));
  byId("story").replaceChildren(make("table", { class: "plain" }, make("thead", {}, make("tr", {}, titles)), make("tbody", {}, lines)));
}

function drawEveryPosition({ head, cells: kind }, row) {
  const { figure, reach, share } = patternFigure(head, kind, row, byId("pattern").clientWidth, (to) => goTo(POSITIONS[to]));
  const notes = [
    "The first column does not set the scale.",
    share > 1 ? `Each column sums ${share} tokens.` : "",
    blockOf(head).whole ? "" : "Small values are left out.",
  ];
  byId("pattern").replaceChildren(figure);
  byId("pattern-key").replaceChildren(scaleOf(kind, reach), notes.join(" "));

  const pushes = new Float32Array(POSITIONS.at(-1) + 1).fill(NaN), shown = { from: POSITIONS[0], to: pushes.length };
  POSITIONS.forEach((position, i) => (pushes[position] = totalsOf(i)[headIndex(head)]));
  fillBox(byId("along"), run.draw(pushes, { ...shown, choose: goTo, chosen: POSITIONS[row] }), ".chosen");
  byId("along-key").replaceChildren(scale(run.reach(pushes, shown), data.unit));
}

holdView(settle, draw);
