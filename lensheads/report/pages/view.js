/* The view is what the reader has chosen: an object of strings, such as {head: "L9H9"}.
 * It lives in the address (#head=L9H9) and nowhere else, so a link, a reload and Back restore it.
 */
let showAddress, currentView;

/** Start the page.
 *
 * settle(asked) makes a whole, valid view from whatever the address asks for, which may be nothing.
 * draw(view) draws it. Each <select name="key"> or <input name="key"> then shows view.key, and
 * changes it. With a bare address, `asked` is the `start` that Python gave.
 */
function holdView(settle, draw) {
  const start = JSON.parse(byId("start").textContent);
  let drawn;
  showAddress = () => {
    const asked = location.hash ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : start;
    currentView = settle({ ...asked });
    if (drawn !== addressOf(currentView)) draw(currentView);
    drawn = addressOf(currentView);
    for (const menu of document.querySelectorAll("select[name], input[name]")) {
      menu.autocomplete = "off"; // or the browser would restore a value of its own
      menu.value = currentView[menu.name] ?? "";
    }
  };
  addEventListener("hashchange", showAddress);
  addEventListener("pageshow", showAddress);
  addEventListener("change", ({ target }) => target.name && go({ [target.name]: target.value }));
  showAddress();
}

/** Change part of the view; null leaves a key to `settle`. With `replace`, Back skips this step. */
function go(changes, { replace = false } = {}) {
  const address = addressOf({ ...currentView, ...changes });
  if (address === addressOf(currentView)) return;
  location[replace && location.hash ? "replace" : "assign"](address);
  showAddress();
}

/** Give a menu its options, each [value, label]. One that has them already is left alone. */
function fillMenu(menu, options) {
  if (menu.dataset.options === JSON.stringify(options)) return;
  menu.dataset.options = JSON.stringify(options);
  menu.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
}

/** `asked` if it is allowed, and otherwise the fallback. Always a string. */
function pick(asked, allowed, fallback = allowed[0]) {
  return allowed.map(String).includes(asked) ? asked : String(fallback);
}

// A whole address: in a notebook's frame, a bare "#…" would lead to the notebook's own.
function addressOf(view) {
  const given = Object.entries(view).filter(([, value]) => value !== null && value !== undefined);
  return `${location.href.split("#")[0]}#${new URLSearchParams(given)}`;
}

/** Where the columns are stacked, as on a phone, bring the detail into view. */
function revealDetail() {
  const [aside, main] = ["aside", "main"].map((tag) => document.querySelector(tag));
  if (main && main.offsetLeft < aside.offsetLeft + aside.offsetWidth) main.scrollIntoView();
}
