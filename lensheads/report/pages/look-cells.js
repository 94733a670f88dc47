/* The attention and push of each head, row and source, and pictures of them.
 *
 * A row is one of the page's positions. A layer's block lists its cells in the order of
 * [head, row, source]. Unless the block is `whole`, small ones are left out. The head "all" stands
 * for the mean attention and the summed push of every head.
 */
const SOURCES = data.tokens.length, ROWS = data.rows.length, BLOCKS = {};
const MOST_COLUMNS = 600; // of a picture; more sources share columns

function blockOf(head) {
  const index = headIndex(head), name = index < 0 ? "all" : Math.floor(index / data.heads), held = data.cells[name];
  BLOCKS[name] ??= held && {
    whole: held.whole,
    places: new Uint32Array(bytesOf(held.places).buffer),
    attention: unpack(held.attention),
    push: unpack(held.push),
  };
  return BLOCKS[name] && { ...BLOCKS[name], first: index < 0 ? 0 : (index % data.heads) * ROWS * SOURCES };
}

/** The first of the sorted `places` that is `place` or more. */
function bisect(places, place) {
  let [low, high] = [0, places.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (places[middle] < place) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A head's cells in one row, as {source, attention, push}. */
function cellsOf(head, row) {
  const { places, attention, push, first } = blockOf(head), start = first + row * SOURCES;
  const from = bisect(places, start);
  return range(bisect(places, start + SOURCES) - from).map((i) =>
    ({ source: places[from + i] - start, attention: attention[from + i], push: push[from + i] }));
}

/** One kind of value for every source that the row can see. */
function valuesOf(head, row, kind) {
  const values = new Float32Array(data.rows[row].position + 1);
  for (const cell of cellsOf(head, row)) values[cell.source] = cell[kind];
  return values;
}

/** Every head's value for one source. */
function headsAt(row, source, kind) {
  return headNames().map((head) => {
    const block = blockOf(head);
    if (!block) return NaN;
    const place = block.first + row * SOURCES + source, found = bisect(block.places, place);
    return block.places[found] === place ? block[kind][found] : 0;
  });
}

/** A canvas with a pixel for each cell, and the end of its scale. */
function picture(head, kind, mostColumns = MOST_COLUMNS) {
  const seen = data.rows.at(-1).position + 1, share = Math.ceil(seen / mostColumns), columns = Math.ceil(seen / share);
  const sums = range(ROWS).map((row) => {
    const values = new Float32Array(Math.floor(data.rows[row].position / share) + 1);
    for (const cell of cellsOf(head, row)) values[Math.floor(cell.source / share)] += cell[kind];
    return values;
  });
  const reach = largest(sums.map((values) => largest(values.subarray(1)))) || largest(sums.map(largest));
  const canvas = make("canvas", { width: columns, height: ROWS }), pen = canvas.getContext("2d");
  const fill = (style, ...box) => ((pen.fillStyle = style), pen.fillRect(...box));
  fill("#eee", 0, 0, columns, ROWS);
  sums.forEach((values, row) => {
    fill("#fff", 0, row, values.length, 1);
    values.forEach((value, column) => value && fill(/rgb\(.*?\)/.exec(colour(value, reach))[0], column, row, 1, 1));
  });
  return { canvas, reach, share, columns, sums };
}

/** The picture with its tokens. It calls choose(row), and returns {figure, reach, share}. */
function patternFigure(head, kind, chosen, room, choose) {
  const { canvas, reach, share, columns, sums } = picture(head, kind);
  const wide = Math.min(22, Math.max(120, room - 90) / columns), high = Math.min(22, Math.max(wide, 11), 460 / ROWS);
  const labels = (side, texts, size, along) => {
    const step = Math.ceil(10.5 / size); // as many as do not collide
    const spans = texts.filter((_, i) => i % step === 0).map((text, i) => make("span",
      { style: `${along}:${size}px;margin-${along === "width" ? "right" : "bottom"}:${(i + 1) * step < texts.length ? (step - 1) * size : 0}px` },
      [...visible(text)].slice(0, 14).join("")));
    return make("div", { class: side }, spans);
  };
  const frame = make("div", { class: "frame", style: `width:${wide * columns}px;height:${high * ROWS}px` },
    canvas, make("i", { style: `top:${high * chosen}px;height:${high}px` }));
  const cellAt = ({ offsetX, offsetY }) =>
    [Math.max(0, Math.min(ROWS - 1, Math.floor(offsetY / high))), Math.max(0, Math.min(columns - 1, Math.floor(offsetX / wide)))];
  canvas.onclick = (event) => choose(cellAt(event)[0]);
  canvas.onmousemove = (event) => {
    const [row, column] = cellAt(event), value = sums[row][column];
    const source = visible(data.tokens.slice(column * share, (column + 1) * share).join(""));
    const told = value || blockOf(head).whole ? number(value) : "left out";
    canvas.title = value === undefined ? "" : `${visible(data.rows[row].token)} (${data.rows[row].position}) to ${source} (${column * share}): ${told}`;
  };
  const down = labels("down", data.rows.map(({ token }) => token), high, "height");
  const across = labels("across", range(columns).map((column) => data.tokens[column * share]), wide, "width");
  return { figure: make("div", { class: "pattern" }, down, frame, across), reach, share };
}
