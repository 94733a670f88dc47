/* The view: a question, a part of its reply ("3-7", in tokens), a source, a head and a colour.
 * Every number is a sum over the part's tokens, and is taken here.
 */
const LEADERS = 5;
const paint = headPanel(byId("map"));
const entries = data.entries.map((entry) => ({ ...entry, drop: unpack(entry.drop), push: unpack(entry.push), logprob: unpack(entry.logprob) }));
const short = (text, most) => (text.length > most ? `${[...text].slice(0, most - 1).join("")}…` : text).replace(/\s+/g, " ").trim();

/** Of values by [step, column], each column's sum over the part. */
function summed(entry, values, [from, to]) {
  const width = values.length / entry.steps, sums = Array(width).fill(0);
  for (let i = from * width; i < to * width; i++) sums[i % width] += values[i];
  return sums;
}

/** Two answers are compared as wholes. */
function partOf(entry, asked) {
  const [, from, to] = (/^(\d+)-(\d+)$/.exec(asked) ?? []).map(Number);
  return !entry.against && from < to && to <= entry.steps ? [from, to] : [0, entry.steps];
}

/** The sources by drop, and then by push, as `top` has them. */
function ranked(entry, part) {
  const [drop, push] = [entry.drop, entry.push].map((values) => summed(entry, values, part));
  const known = (value) => (Number.isNaN(value) ? -Infinity : value);
  const order = range(drop.length).sort((a, b) => known(drop[b]) - known(drop[a]) || push[b] - push[a]);
  return { drop, push, order };
}

const byHead = (entry, source, part) => entry.byHead[source] && summed(entry, unpack(entry.byHead[source]), part);

/** The tokens of the word that a token is in. */
function wordAt(tokens, position) {
  let end = 0;
  const ends = tokens.map((token) => (end += token.length));
  const { index, segment } = new Intl.Segmenter(undefined, { granularity: "word" }).segment(tokens.join("")).containing(Math.max(0, ends[position] - 1));
  const first = ends.findIndex((at) => at > index), last = ends.find((at) => at >= index + segment.length);
  return [Math.min(first, position), ends.lastIndexOf(last) + 1];
}

function chooseWords(entry, position, [from, to]) {
  const selection = getSelection(), { shiftKey, key } = window.event;
  if (!selection.isCollapsed && !shiftKey) return; // the end of a drag, which has chosen already
  const whole = to - from === entry.steps;
  const [first, last] = wordAt(entry.reply, key === "ArrowLeft" ? Math.max(0, from - 1) : position);
  go({ part: (shiftKey && !whole ? [Math.min(from, first), Math.max(to, last)] : [first, last]).join("-"), source: null });
}

function chooseDragged(entry) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  const ends = [anchorNode, focusNode].map((node) => Number(node?.parentElement?.closest("#reply [data-position]")?.dataset.position));
  if (isCollapsed || ends.some(Number.isNaN) || window.event.shiftKey) return;
  const [first, last] = [Math.min(...ends), Math.max(...ends)].map((position) => wordAt(entry.reply, position));
  go({ part: `${first[0]}-${last[1]}`, source: null });
}

function drawReply(entry, part, source) {
  const name = Number.isNaN(entry.drop[source]) ? "push" : "drop", whole = part[1] - part[0] === entry.steps;
  const values = entry.against ? entry.reply.map(() => 0) : range(entry.steps).map((step) => entry[name][step * entry.sources.length + source]);
  const choosing = { choose: (position) => chooseWords(entry, position, part), marked: (p) => !whole && part[0] <= p && p < part[1], chosen: whole ? null : part[1] - 1 };
  const run = tokenRun(entry.reply).draw(values, entry.against ? {} : { ...choosing, reach: largest(entry[name]) });
  if (entry.against) for (const span of run.children) span.title = "";
  else run.onmouseup = () => chooseDragged(entry);
  byId("reply").replaceChildren(run);
  byId("against").replaceChildren(entry.against ? `against “${entry.against.trim()}”` : "");
  byId("reply-key").replaceChildren(`The reply’s colours are each token’s ${name} for source ${source}.`);
  byId("parts").hidden = Boolean(entry.against);

  const parts = new Map([[`0-${entry.steps}`, "the whole reply"]]);
  for (const each of [...entry.sentences, part]) {
    if (!parts.has(each.join("-"))) parts.set(each.join("-"), short(entry.reply.slice(...each).join(""), 40));
  }
  fillMenu(byId("part"), [...parts]);
}

function notesOn(entry, { drop, push }) {
  const leader = push.indexOf(Math.max(...push));
  if (drop.every(Number.isNaN)) return ["No drop was measured, so the sources are ranked by push."];
  if (Number.isNaN(drop[leader])) return [`Source ${leader} has the largest push here, and its drop was not measured.`];
  if (drop.some((value) => value >= data.matters)) return [];
  return ["No source matters here. The model wrote this from memory or from its reply so far, or two sources say the same."];
}

function drawLeaders(entry, { drop, push, order }, source) {
  const listed = new Set([...order.slice(0, LEADERS), source]);
  const cell = (values, i, name) => make("td", { class: name, style: colour(values[i] || 0, largest(values)) }, number(values[i]));
  const rows = [...listed].map((i) => make("tr", { "data-source": i, tabindex: 0, "aria-current": i === source },
    make("td", {}, `[${i}] `, make("bdi", {}, short(entry.sources[i], 200))), cell(drop, i, "drop"), cell(push, i, "push")));
  byId("leaders").tBodies[0].replaceChildren(...rows);
}

function drawPrompt(entry, values, unit, source) {
  const reach = largest(values), holder = byId("prompt");
  const nodes = entry.prompt.flatMap(([text, i]) => {
    if (i === null) return text;
    const bare = text.trimStart(), absent = Number.isNaN(values[i]);
    const look = absent ? { class: "unmeasured" } : { style: colour(values[i], reach) };
    const title = `Source ${i}: ${absent ? "not measured" : number(values[i])}`;
    return [text.slice(0, text.length - bare.length), make("span", { "data-source": i, "aria-current": i === source, title, ...look }, bare)];
  });
  holder.replaceChildren(make("div", { dir: direction(entry.sources.join("")) }, nodes));
  byId("scale").replaceChildren(scale(reach, values.some(Number.isNaN) ? `${unit}; dotted: not measured` : unit));
  const top = (holder.querySelector('[aria-current="true"]')?.offsetTop ?? 0) - holder.scrollTop;
  if (top < 0 || top > holder.clientHeight - 60) holder.scrollTop += top - holder.clientHeight / 3;
}

function settle(asked) {
  const question = pick(asked.question, range(entries.length)), entry = entries[question];
  const part = partOf(entry, asked.part), { order, drop } = ranked(entry, part);
  const head = headIndex(asked.head) < 0 ? null : asked.head;
  const colours = [...(drop.every(Number.isNaN) ? [] : ["drop"]), "push", ...(head ? ["head"] : [])];
  return { question, part: part.join("-"), source: pick(asked.source, order), head, colour: pick(asked.colour, colours) };
}

function draw(view) {
  const entry = entries[view.question], part = partOf(entry, view.part), source = Number(view.source);
  const scores = ranked(entry, part), heads = byHead(entry, source, part);
  drawReply(entry, part, source);
  drawLeaders(entry, scores, source);

  const words = `“${short(entry.reply.slice(...part).join(""), 70)}”${entry.against ? ` against “${short(entry.against, 40)}”` : ""}`;
  const measured = entry.against ? "log-odds" : "log-probability";
  byId("cited").replaceChildren("The sources of ", make("bdi", {}, words));
  byId("notes").replaceChildren([...entry.remarks, ...notesOn(entry, scores)].join("\n"));
  byId("terms").replaceChildren(`Drop: how far its ${measured}, ${number(summed(entry, entry.logprob, part)[0])}, falls when the source is ${entry.verb}. Push: the logits that all heads deliver to it from the source.`);

  fillMenu(byId("colour"), [["drop", "drop"], ["push", "push"], ...(view.head ? [["head", `push of ${view.head}`]] : [])]);
  const ofHead = () => entry.sources.map((_, i) => byHead(entry, i, part)?.[headIndex(view.head)] ?? NaN);
  drawPrompt(entry, scores[view.colour] ?? ofHead(), view.colour === "drop" ? measured : "logits", source);

  byId("carried").replaceChildren(`The heads that carried source ${source}`);
  byId("map").hidden = !heads;
  byId("no-heads").hidden = Boolean(heads);
  if (heads) paint({ values: heads, unit: "push, in logits", chosen: view.head });
}

function chooseSource({ target }) {
  const source = target.closest("[data-source]")?.dataset.source;
  if (source) go({ source });
}

document.querySelector("main").onclick = chooseSource;
document.querySelector("main").onkeydown = (event) => event.key === "Enter" && chooseSource(event);
byId("map").addEventListener("click", ({ target }) => target.closest("[data-head], [data-leader]") && go({ colour: "head" }, { replace: true }));
// A new question or part starts from its own leading source. These run before the menus' shared handler.
byId("question").onchange = ({ target }) => go({ question: target.value, part: null, source: null });
byId("part").onchange = ({ target }) => go({ part: target.value, source: null });
fillMenu(byId("question"), entries.map((entry, i) => [String(i), short(entry.name, 90)]));
holdView(settle, draw);
