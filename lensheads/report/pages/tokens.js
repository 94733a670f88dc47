/* Text with a value for each token.
 *
 * Tokens are plain inline spans, so the browser joins letters, orders them and breaks lines as it
 * would for the bare text. Tokens that share a character are drawn as one, with their sum.
 */
const GRAPHEMES = new Intl.Segmenter();
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/gu;

/** The direction of most of a text's letters. Its first word alone may be a foreign name. */
function direction(text) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  return 2 * count(RIGHT_TO_LEFT) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

/** `tokens` are pieces of the text: a split character stands in its first token, and the rest are "".
 *
 * Returns {draw, reach}. Both take a value for every token, and these options:
 *   from, to     the positions to show; by default all
 *   weights      for values that do not add up: a character gets their weighted mean
 * draw returns an element, and also takes:
 *   reach        the end of the colour scale; by default the largest value shown
 *   marked(p)    whether position p is underlined
 *   choose(p)    makes tokens clickable; p is the last position of the character
 *   chosen       the position to outline
 * Tokens past the end of `values` are grey, and those whose value is NaN are hatched.
 */
function tokenRun(tokens) {
  const pieces = [];
  tokens.forEach((token, position) => {
    const last = pieces.at(-1);
    if (last && continues(last.text, token)) {
      last.text += token;
      last.positions.push(position);
    } else pieces.push({ text: token, positions: [position] });
  });

  function continues(text, token) {
    if (!token || !text) return true;
    if (token < "\x80" && text.at(-1) !== "\r") return false;
    return GRAPHEMES.segment(text + token).containing(text.length).index < text.length;
  }

  function valued(values, { from = 0, to = tokens.length, weights }) {
    return pieces.filter(({ positions: [first] }) => from <= first && first < to).map((piece) => {
      const known = piece.positions.filter((p) => p < values.length);
      const sum = (term) => known.reduce((total, p) => total + term(p), 0);
      let value = sum((p) => values[p]);
      if (weights) {
        const weight = sum((p) => weights[p]);
        value = weight ? sum((p) => weights[p] * values[p]) / weight : value / known.length;
      }
      return { ...piece, value: known.length ? value : null };
    });
  }

  const reachOf = (values, options = {}) => largest(valued(values, options).map(({ value }) => value));

  function draw(values, options = {}) {
    const { reach = reachOf(values, options), marked = () => false, choose, chosen } = options;
    const shown = valued(values, options);
    const spans = shown.map(({ text, positions, value }) => {
      const span = make("span", { "data-position": positions.at(-1) }, text.replace(/\r?\n/g, "↵\n"));
      const parts = positions.length > 1 ? ` (${positions.length} tokens)` : "";
      if (value === null) span.className = "later";
      else {
        span.style.cssText = colour(value, reach);
        span.title = `\u2068${visible(text)}\u2069${parts}: ${number(value)}`;
      }
      span.classList.toggle("spaces", /^\s+$|\s\s|\t/.test(text));
      span.classList.toggle("underlined", positions.some(marked));
      span.classList.toggle("chosen", positions.includes(Number(chosen ?? NaN)));
      return span;
    });
    const run = make("div", { class: "tokens", dir: direction(shown.map(({ text }) => text).join("")) }, spans);
    if (choose) makeClickable(run, spans, choose);
    return run;
  }

  return { draw, reach: reachOf };
}

function makeClickable(run, spans, choose) {
  const current = Math.max(0, spans.findIndex((span) => span.classList.contains("chosen")));
  const take = (span) => span?.dataset.position && choose(Number(span.dataset.position));
  run.classList.add("clickable");
  run.tabIndex = 0;
  run.onclick = ({ target }) => take(target);
  run.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], holder = run.parentNode;
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    take(spans[current + (run.dir === "rtl" ? -step : step)]);
    holder.querySelector(".clickable")?.focus(); // choosing has drawn the run again
  };
}
