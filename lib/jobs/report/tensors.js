// One candidate's tensors, in a table that sorts and filters. Only a page of its rows is ever in the document.

const PAGE_ROWS = 200;

// A column with a `format` holds numbers, and any other holds text.
function tensorColumn({ key, title, format }) {
  const show = (row) => (format ? format(row[key]) : row[key]);
  return { key, title, isText: !format, show };
}

const TENSOR_COLUMNS = [
  { key: "name", title: "tensor" },
  { key: "role", title: "role" },
  { key: "encoding", title: "encoding" },
  { key: "bits", title: "bits", format: (value) => value.toFixed(2) },
  { key: "relative", title: "relative error", format: percent },
  { key: "rmse", title: "RMSE", format: (value) => value.toExponential(3) },
  { key: "max", title: "max error", format: (value) => value.toExponential(3) },
].map(tensorColumn);

// The filter and the order outlast a change of candidate, so that the same tensors can be compared.
const tensorChoices = { filter: "", key: "relative", direction: -1 };

function chosenTensors(rows) {
  const { filter, key, direction } = tensorChoices;
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const order = TENSOR_COLUMNS.find((column) => column.key === key).isText ? naturally : ascending;
  return rows
    .filter((row) => words.every((word) => `${row.name} ${row.role} ${row.encoding}`.toLowerCase().includes(word)))
    .sort((a, b) => direction * order(a[key], b[key]));
}

function drawTensors(rows) {
  const prompt = "Filter by name, role or encoding";
  const filter = html("input", {
    id: "filter",
    type: "search",
    placeholder: prompt,
    "aria-label": prompt,
    value: tensorChoices.filter,
  });
  const status = html("span", { id: "count", class: "hint", role: "status" });
  const more = html("button", { id: "more", type: "button" }, "Show more");
  const headings = TENSOR_COLUMNS.map((column) => cellOf("th", column, html("button", { type: "button" }, column.title)));
  const body = html("tbody", {});

  function show(limit) {
    const kept = chosenTensors(rows);
    body.replaceChildren(...kept.slice(0, limit).map((row) => rowOf(TENSOR_COLUMNS, row)));
    status.textContent = `${count(body.children.length)} of ${count(kept.length)}`;
    more.hidden = kept.length <= limit;
    const order = tensorChoices.direction > 0 ? "ascending" : "descending";
    TENSOR_COLUMNS.forEach(({ key }, i) => {
      headings[i].setAttribute("aria-sort", key === tensorChoices.key ? order : "none");
    });
  }

  // A second click on the same heading reverses the order.
  function sortBy({ key, isText }) {
    const usual = isText ? 1 : -1;
    tensorChoices.direction = key === tensorChoices.key ? -tensorChoices.direction : usual;
    tensorChoices.key = key;
    show(PAGE_ROWS);
  }

  TENSOR_COLUMNS.forEach((column, i) => headings[i].addEventListener("click", () => sortBy(column)));
  filter.addEventListener("input", () => {
    tensorChoices.filter = filter.value;
    show(PAGE_ROWS);
  });
  more.addEventListener("click", () => show(body.children.length + 5 * PAGE_ROWS));
  show(PAGE_ROWS);
  const table = html("table", {}, html("thead", {}, html("tr", {}, headings)), body);
  const controls = html("p", {}, filter, " ", status);
  return section("tensors", "Tensors", controls, html("div", { class: "scrolls" }, table), html("p", {}, more));
}
