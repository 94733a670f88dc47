const SHORT = 12; // sentences; a context this short is shown whole
const OPEN = 5; // in a longer one, the fact and this many of the most attended sentences start open

for (const detector of data.detectors) detector.mean = unpack(detector.mean);
for (const item of data.items) {
  item.scores = item.scores.map(unpack);
  item.fact = new Set(item.fact);
  for (const view in item.views) item.views[view] = unpack(item.views[view]);
  item.rows = [];
  item.sentences.forEach((sentence, position) => (item.rows[sentence] ??= []).push(position));
}

const detectorMenu = byId("detector"), itemMenu = byId("item");
data.detectors.forEach(({ name }, i) => detectorMenu.add(new Option(name, i)));
if (data.count > 1 || !data.items.length) itemMenu.add(new Option(`mean of all ${data.count}`, "mean"));
data.items.forEach(({ id }, i) => itemMenu.add(new Option(`item ${id}`, i)));
detectorMenu.value = Math.max(0, data.detectors.findIndex(({ name }) => name === "locos"));

const scoresOf = (d) => (itemMenu.value === "mean" ? data.detectors[d].mean : data.items[itemMenu.value].scores[d]);
const leadersOf = (scores) => range(scores.length).filter((i) => scores[i] > 0).sort((a, b) => scores[b] - scores[a]);
const paintMap = headMap(byId("map"), show);
let chosen = leadersOf(scoresOf(detectorMenu.value))[0] ?? 0;

function show(head) {
  chosen = head;
  const scores = scoresOf(detectorMenu.value);
  paintMap(scores, largest(scores), head);
  byId("head").textContent = headName(head);
  byId("ranks").tBodies[0].replaceChildren(...data.detectors.map(({ name }, d) => {
    const all = scoresOf(d), place = leadersOf(all).indexOf(head);
    const rank = place < 0 ? "not above zero" : `${place + 1} of ${all.filter((v) => !Number.isNaN(v)).length}`;
    return make("tr", { "data-detector": name }, [name, number(all[head]), rank].map((text) => make("td", {}, text)));
  }));
  showItem(data.items[itemMenu.value] ?? data.items[0], headName(head));
}

function showMenus() {
  const { about, unit } = data.detectors[detectorMenu.value], scores = scoresOf(detectorMenu.value);
  byId("about").textContent = about;
  byId("scale").replaceChildren(scale(largest(scores), unit));
  const buttons = leadersOf(scores).slice(0, 10).map((head) =>
    Object.assign(make("button", {}, headName(head)), { onclick: () => show(head) }));
  byId("leaders").replaceChildren(...(buttons.length ? buttons : ["No head is above zero."]));
  show(chosen);
}

function showItem(item, name) {
  byId("tokens").replaceChildren();
  if (!item) {
    byId("kept").textContent = "This result holds no token-by-token detail. lh.trace gives it for any head.";
    return;
  }
  const top = item.correct === null ? null : item.correct ? "yes" : "no";
  const facts = { Item: item.id, Question: item.question, Answer: item.answer, "Its top choice?": top, "The model says": item.own };
  byId("asked").replaceChildren(...Object.entries(facts).filter(([, text]) => text !== null).map(([label, text]) =>
    make("tr", {}, make("th", { style: "white-space:nowrap;width:1%" }, label), make("td", {}, text))));

  const row = item.heads.indexOf(name), count = item.tokens.length;
  const some = item.heads.length < data.layers * data.heads ? `the ${item.heads.length} leading heads` : "every head";
  const whole = some === "every head" && data.items.length === data.count;
  const kept = whole ? "" : `To keep the page small, token detail is held for ${some} on ${data.items.length} of ${data.count} items.`;
  byId("kept").textContent = row < 0
    ? `${name} has no token detail here. ${kept} lh.trace gives it for any head.`
    : "Each row is a sentence, and the fact is marked in orange. Bold numbers are sums over the sentence; " +
      "for the write, the push per unit of attention. Blue is attention, or a push toward the answer; red is a push away. " +
      `Each column is scaled to its strongest token. ${kept}`;
  if (row < 0) return;
  const views = Object.keys(item.views).map((key) => {
    const values = item.views[key].subarray(row * count, (row + 1) * count);
    const sums = item.rows.map((positions) => positions.reduce((sum, p) => sum + values[p], 0));
    return { key, values, sums, reach: largest(values.subarray(item.start)) };
  });
  showTokens(item, views);
}

function showTokens(item, views) {
  const view = Object.fromEntries(views.map((v) => [v.key, v]));
  if (view.write) view.write.sums = view.push.sums.map((push, s) => push / view.answer.sums[s]);
  if (view.null) view.null.reach = view.question.reach = Math.max(view.null.reach, view.question.reach);
  const weight = (s) => view.question.sums[s] + (view.answer?.sums[s] ?? 0);
  const byWeight = range(item.rows.length).sort((a, b) => weight(b) - weight(a));
  const leading = new Set(byWeight.length > SHORT ? byWeight.slice(0, OPEN) : byWeight);
  const holdsFact = (s) => item.rows[s].some((p) => item.fact.has(p));

  function sentence(s, open) {
    const positions = item.rows[s], isFact = holdsFact(s);
    const tokens = ({ values, reach }) => positions.map((p) => make(
      "span",
      { style: colour(values[p], reach), title: `${visible(item.tokens[p])}: ${number(values[p])}`, class: item.fact.has(p) ? "in-fact" : "" },
      item.tokens[p].replaceAll("\n", "↵")));
    const cells = views.map((v) =>
      make("td", { "data-view": v.key }, make("b", {}, number(v.sums[s])), open || isFact ? tokens(v) : []));
    const line = make("tr", { class: isFact ? "fact" : "", "data-sentence": s, tabindex: -1 }, cells);
    if (!open && !isFact) {
      const before = positions[0] < item.start;
      const text = before ? "before the context" : positions.map((p) => item.tokens[p]).join("");
      const opener = make("button", { title: text }, `▸ ${text}`);
      opener.onclick = () => {
        const opened = sentence(s, true);
        line.replaceWith(opened);
        opened.focus();
      };
      cells[0].append(opener);
    }
    return line;
  }

  // One row for a run of sentences that the head passes over, so that the fact stays in view.
  function folded(run) {
    const sum = ({ sums }) => run.reduce((total, s) => total + sums[s], 0);
    const cells = views.map((v) =>
      make("td", { "data-view": v.key }, make("b", {}, number(v === view.write ? sum(view.push) / sum(view.answer) : sum(v)))));
    const line = make("tr", {}, cells), opener = make("button", {}, `▸ ${run.length} more sentences`);
    opener.onclick = () => {
      const lines = run.map((s) => sentence(s, false));
      line.replaceWith(...lines);
      lines[0].focus();
    };
    cells[0].append(opener);
    return line;
  }

  const quiet = (s) => s > 0 && !leading.has(s) && !holdsFact(s), runs = [];
  item.rows.forEach((_, s) => (quiet(s) && quiet(s - 1) ? runs.at(-1).push(s) : runs.push([s])));
  const titles = views.map(({ key }) => make("th", {}, data.views[key][0], make("div", { class: "note" }, data.views[key][1])));
  const longOpening = (s) => s === 0 && item.start > 3;
  byId("tokens").append(
    make("thead", {}, make("tr", {}, titles)),
    make("tbody", {}, runs.map(([s, ...more]) => (more.length ? folded([s, ...more]) : sentence(s, leading.has(s) && !longOpening(s))))),
  );
}

detectorMenu.onchange = itemMenu.onchange = showMenus;
showMenus();
