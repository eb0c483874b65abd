// Formats and elements that every part of the page uses. Text from a model reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (value, digits) => Number(value.toPrecision(digits));
const shortPercent = (value) => `${rounded(100 * value, 3)}%`;

function ascending(a, b) {
  if (a < b) return -1;
  return a > b ? 1 : 0;
}

// An error that is not zero must not look like zero.
function percent(value) {
  if (!Number.isFinite(value)) return "\u221e";
  return value > 0 && value < 0.00005 ? "<0.01%" : `${(100 * value).toFixed(2)}%`;
}

// Keeps the end of a long text, since that is where the names of quants and tensors differ.
function cut(text, length) {
  const characters = [...text];
  return characters.length > length ? `\u2026${characters.slice(1 - length).join("")}` : text;
}

function size(bytes) {
  const shown = rounded(bytes, 3);
  const unit = Math.min(4, Math.floor(Math.log10(Math.max(shown, 1)) / 3));
  return `${rounded(shown / 1000 ** unit, 3)} ${["B", "kB", "MB", "GB", "TB"][unit]}`;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const text = (x, y, anchor, content, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, content);
const line = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
const hint = (words) => html("p", { class: "hint" }, words);
const section = (id, title, ...content) => html("section", { id }, html("h3", {}, title), ...content);

// Marks an element as one that chooses this candidate when it is clicked. The original has no rank.
const rankAttribute = (model) => (model.rank ? { "data-rank": model.rank } : {});

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(words, pixels) {
  ruler.font = `${pixels}px system-ui, sans-serif`;
  return Math.ceil(ruler.measureText(words).width);
}

// A column is {title, show, isText}, where `show` gives the content of an item's cell.
const cellOf = (tag, column, content) => html(tag, column.isText ? {} : { class: "number" }, content);
const headingsOf = (columns) => html("tr", {}, columns.map((column) => cellOf("th", column, column.title)));
const rowOf = (columns, item) => html("tr", {}, columns.map((column) => cellOf("td", column, column.show(item))));

function tableOf(columns, items) {
  const body = html("tbody", {}, items.map((item) => rowOf(columns, item)));
  return html("div", { class: "scrolls" }, html("table", {}, html("thead", {}, headingsOf(columns)), body));
}

// Gives a column of bars, in which the largest finite value fills the cell.
function barColumn(items, valueOf) {
  const most = Math.max(...items.map(valueOf).filter(Number.isFinite), Number.MIN_VALUE);
  const share = (item) => clamp(valueOf(item) / most, 0, 1);
  const show = (item) => html("div", { class: "bar" }, html("div", { style: `width: ${100 * share(item)}%` }));
  return { title: "", isText: true, show };
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// Layers go by their numbers, and the tensors that are in none come last.
function byLayer(a, b) {
  if (a === b) return 0;
  if (a === "other") return 1;
  if (b === "other") return -1;
  return naturally(a, b);
}
