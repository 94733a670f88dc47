/* The explorer's table of words: a row for each sentence, and a column for each view of a head. */
const SHORT = 400; // characters; a context this short is shown whole
const OPEN = 3; // in a longer one, the fact and up to this many of the most attended sentences start open

for (const item of data.items) {
  item.run = tokenRun(item.tokens);
  item.fact = new Set(item.fact);
  for (const key in item.views) item.views[key] = unpack(item.views[key]);
  item.rows = [];
  item.sentences.forEach((sentence, position) => (item.rows[sentence] ??= []).push(position));
}

/** One head's columns. Each has its values, its colour scale, and its total over some positions. */
function columnsOf(item, head) {
  const row = item.heads.indexOf(head), count = item.tokens.length;
  const valuesOf = (key) => item.views[key].subarray(row * count, (row + 1) * count);
  const sum = (values, positions) => positions.reduce((total, p) => total + values[p], 0);
  const columns = {};
  for (const key in item.views) {
    // A write is a push for each unit of attention, so writes do not add up.
    const values = valuesOf(key), weights = key === "write" ? valuesOf("answer") : undefined;
    const total = (positions) => (weights ? sum(valuesOf("push"), positions) / sum(weights, positions) : sum(values, positions));
    columns[key] = { key, values, weights, total, reach: item.run.reach(values, { from: item.start, weights }) };
  }
  if (columns.null) columns.null.reach = columns.question.reach = Math.max(columns.null.reach, columns.question.reach);
  return columns;
}

function sentenceTable(item, head) {
  const byKey = columnsOf(item, head), columns = Object.values(byKey);
  const weights = item.rows.map((positions) => byKey.question.total(positions) + (byKey.answer?.total(positions) ?? 0));
  const byWeight = range(item.rows.length).filter((s) => item.rows[s][0] >= item.start).sort((a, b) => weights[b] - weights[a]);
  const isShort = item.tokens.slice(item.start).join("").length <= SHORT;
  const leading = new Set(isShort ? byWeight : byWeight.slice(0, OPEN).filter((s) => weights[s] > weights[byWeight[0]] / 4));
  const inFact = (position) => item.fact.has(position), holdsFact = (s) => item.rows[s].some(inFact);

  const cell = ({ key, total }, positions, words = []) =>
    make("td", { "data-view": key, "data-title": data.views[key][0] }, make("b", {}, number(total(positions))), words);

  function opened(s) {
    const positions = item.rows[s], span = { from: positions[0], to: positions.at(-1) + 1, marked: inFact };
    const cells = columns.map((column) => cell(column, positions, item.run.draw(column.values, { ...column, ...span })));
    return make("tr", { class: holdsFact(s) ? "fact" : "", tabindex: -1 }, cells);
  }

  /** A row of totals alone, with a button that replaces it by `lines()`. */
  function closed(positions, label, lines) {
    const opener = make("button", { title: label }, "▸ ", make("bdi", {}, label));
    const line = make("tr", { class: "closed", tabindex: -1 }, columns.map((column, i) => cell(column, positions, i ? [] : opener)));
    opener.onclick = () => {
      const replacements = lines();
      line.replaceWith(...replacements);
      replacements[0].focus();
    };
    return line;
  }

  function sentence(s) {
    const positions = item.rows[s], before = positions[0] < item.start;
    if (holdsFact(s) || (before ? item.start <= 3 : leading.has(s))) return opened(s);
    return closed(positions, before ? "before the context" : positions.map((p) => item.tokens[p]).join(""), () => [opened(s)]);
  }

  // One row for a run of sentences that the head passes over, so that the fact stays in view.
  const folded = (run) => closed(run.flatMap((s) => item.rows[s]), `${run.length} more sentences`, () => run.map(sentence));
  const quiet = (s) => s > 0 && !leading.has(s) && !holdsFact(s), runs = [];
  item.rows.forEach((_, s) => (quiet(s) && quiet(s - 1) ? runs.at(-1).push(s) : runs.push([s])));

  const titles = columns.map(({ key }) => make("th", {}, data.views[key][0], make("div", { class: "note" }, data.views[key][1])));
  return [
    make("thead", {}, make("tr", {}, titles)),
    make("tbody", {}, runs.map((run) => (run.length > 1 ? folded(run) : sentence(run[0])))),
  ];
}
