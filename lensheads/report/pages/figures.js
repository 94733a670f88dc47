/** Unpack plotly.js, which the page holds once, and draw the sections' figures. */
(async function drawFigures() {
  const packed = new Blob([bytesOf(byId("plotly").textContent)]).stream();
  const source = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(make("script", {}, source));
  for (const figure of document.querySelectorAll("figure")) {
    const { data: traces, layout } = JSON.parse(figure.firstChild.textContent);
    await Plotly.newPlot(figure.appendChild(make("div", {})), traces, layout, { displaylogo: false });
  }
})();
