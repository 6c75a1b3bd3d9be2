const list = document.getElementById("cases");
const filter = document.getElementById("filter");
const wanted = document.getElementById("status");
const headers = [...document.getElementById("columns").children];
const collator = new Intl.Collator(undefined, { numeric: true });
const cases = [...list.querySelectorAll(":scope > details")].map((element) => {
  const cells = [...element.firstElementChild.children];
  const keys = cells.map((cell) => ("sort" in cell.dataset ? Number(cell.dataset.sort) : cell.textContent));
  return { element, keys, text: keys.slice(0, 3).join(" ").toLowerCase() };
});

function show() {
  const words = filter.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { element, text } of cases) {
    const fits = (!wanted.value || element.dataset.status === wanted.value) && words.every((word) => text.includes(word));
    if (element.hidden === fits) element.hidden = !fits;
    shown += fits;
  }
  document.getElementById("shown").value = `${shown} of ${cases.length}`;
}

function sortBy(column) {
  const header = headers[column];
  const numeric = header.classList.contains("number");
  // The first click puts the largest number first: that is the one to look at.
  const ascending = header.dataset.order ? header.dataset.order === "descending" : !numeric;
  const compare = numeric ? (a, b) => a - b : collator.compare;
  for (const other of headers) delete other.dataset.order;
  header.dataset.order = ascending ? "ascending" : "descending";
  cases.sort((a, b) => (ascending ? 1 : -1) * compare(a.keys[column], b.keys[column]));
  list.prepend(...cases.map(({ element }) => element));
}

// A case's details stand in <noscript>, which is only text while scripts run: a thousand cost next to nothing until opened.
function unfold(element) {
  const folded = element.querySelector("noscript");
  if (folded && element.open) folded.outerHTML = folded.textContent;
}

function reveal(hash) {
  const target = cases.find(({ element }) => `#${element.id}` === hash)?.element;
  if (!target) return;
  if (target.hidden) {
    filter.value = wanted.value = "";
    show();
  }
  target.open = true;
}

filter.addEventListener("input", show);
wanted.addEventListener("change", show);
headers.forEach((header, column) => header.addEventListener("click", () => sortBy(column)));
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash));
list.addEventListener("toggle", (event) => unfold(event.target), true);
cases.forEach(({ element }) => unfold(element));
document.getElementById("controls").hidden = false;
show();
reveal(location.hash);
