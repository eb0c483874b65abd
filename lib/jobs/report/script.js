"use strict";
// Text from a model reaches the page only as text nodes.

const PAGE_ROWS = 200, MOST_LAYERS = 160, MOST_ROLES = 24, MOST_NOTES = 200;
// Cividis, whose lightness rises steadily, so that it reads the same with any colour vision.
const SCALE = [[0, 34, 78], [53, 69, 108], [102, 105, 112], [148, 142, 119], [200, 184, 102], [254, 232, 56]];

const byId = (id) => document.getElementById(id);
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const relativeOf = (sum) => (sum.squaredError ? Math.sqrt(sum.squaredError / sum.squares) : 0);
const bitsOf = (sum) => (sum.weights ? (8 * sum.bytes) / sum.weights : 0);
const percent = (value) => (Number.isFinite(value) ? `${(100 * value).toFixed(2)}%` : "\u221e");
const shortPercent = (value) => `${Number((100 * value).toPrecision(2))}%`;
const cut = (text, length) => (text.length > length ? `\u2026${text.slice(1 - length)}` : text);

function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** unit).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][unit]}`;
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
const rule = (x1, y1, x2, y2) => svg("line", { x1, y1, x2, y2, class: "rule" });

function sumOf(rows) {
  const sum = { weights: 0, bytes: 0, squaredError: 0, squares: 0 };
  for (const row of rows) for (const key in sum) sum[key] += row[key];
  return sum;
}

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (groups.has(key)) groups.get(key).push(row);
    else groups.set(key, [row]);
  }
  return groups;
}

function parseCandidate({ about, rows: packed }) {
  const rows = packed.map(([[name, layer, role, encoding], weights, bytes, finite, squaredError, squares, max, counts]) => {
    const row = { candidate: about.label, name, layer, role, encoding, weights, bytes, squaredError, squares, max, counts };
    row.relative = relativeOf(row);
    row.rmse = squaredError ? Math.sqrt(squaredError / finite) : 0;
    row.bits = bitsOf(row);
    return row;
  });
  const counted = rows.filter((row) => row.counts);
  return { ...about, rows, counted, overall: sumOf(counted) };
}

// Round steps from zero to just past `most`.
function ticksTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 5 >= most);
  return Array.from({ length: Math.floor(most / step) + 2 }, (_, i) => i * step);
}

function drawSizes(candidates) {
  const [width, height, left, top, bottom] = [520, 230, 52, 14, 194];
  const shown = candidates.filter(({ overall }) => overall.weights && Number.isFinite(relativeOf(overall)));
  const xs = ticksTo(Math.max(1, ...shown.map(({ overall }) => overall.bytes)));
  const ys = ticksTo(Math.max(...shown.map(({ overall }) => relativeOf(overall)), 0) || 0.01);
  const x = (bytes) => left + ((width - left - 24) * bytes) / xs.at(-1);
  const y = (error) => bottom - ((bottom - top) * error) / ys.at(-1);
  const taken = [];
  const points = shown.flatMap(({ label, overall }) => {
    const [cx, cy] = [x(overall.bytes), y(relativeOf(overall))];
    let line = cy - 9;
    while (taken.some(([otherX, otherLine]) => Math.abs(otherX - cx) < 170 && Math.abs(otherLine - line) < 13)) line -= 13;
    taken.push([cx, line]);
    return [
      svg("circle", { cx, cy, r: 5, class: "mark" }, svg("title", {}, label)),
      text(cx, line, cx > width - 110 ? "end" : "middle", cut(label, 30), { class: "label" }),
    ];
  });
  byId("sizes").append(svg("svg", { width, height, role: "img", "aria-label": "Overall error against size" },
    ys.flatMap((tick) => [rule(left, y(tick), width - 24, y(tick)), text(left - 6, y(tick) + 4, "end", shortPercent(tick))]),
    xs.map((tick) => text(x(tick), bottom + 16, "middle", size(tick))),
    text((width + left) / 2, height - 2, "middle", "stored size of the compared tensors"), points));
}

function drawSummary(candidates) {
  const line = (tag, [first, ...rest]) =>
    html("tr", {}, html(tag, {}, first), rest.map((cell) => html(tag, { class: "number" }, cell)));
  byId("summary").append(line("th", ["candidate", "size", "bits", "relative error", "tensors"]));
  for (const { label, overall, counted, notes } of candidates) {
    const error = counted.length ? percent(relativeOf(overall)) : "-";
    byId("summary").append(line("td", [label, size(overall.bytes), bitsOf(overall).toFixed(2), error, String(counted.length)]));
    if (!notes.length) continue;
    byId("summary").parentNode.append(html("details", {},
      html("summary", {}, `${label}: ${notes.length} not fully compared`),
      html("ul", {}, notes.slice(0, MOST_NOTES).map((note) => html("li", {}, note)))));
  }
}

function colour(fraction) {
  const place = Math.min(Math.max(fraction, 0), 1) * (SCALE.length - 1), low = Math.min(Math.floor(place), SCALE.length - 2);
  return `rgb(${SCALE[low].map((value, i) => Math.round(value + (SCALE[low + 1][i] - value) * (place - low)))})`;
}

// The place of each name on an axis. Roles past the limit share the last, and layers share places with their neighbours.
function roleAxis(rows) {
  const roles = [...groupBy(rows.filter((row) => row.squaredError), (row) => row.role)]
    .map(([role, members]) => [role, sumOf(members).weights]).sort((a, b) => b[1] - a[1]).map(([role]) => role);
  const usual = ["embedding", "q", "k", "v", "qkv", "o", "gate", "up", "gate and up", "down", "router", "experts"];
  const rank = (role) => (usual.includes(role) ? usual.indexOf(role) : usual.length);
  const labels = roles.slice(0, MOST_ROLES).sort((a, b) => rank(a) - rank(b) || naturally(a, b));
  const places = new Map(roles.map((role) => [role, labels.includes(role) ? labels.indexOf(role) : MOST_ROLES]));
  return { places, labels: roles.length > MOST_ROLES ? [...labels, "the rest"] : labels };
}

function layerAxis(rows) {
  const layers = [...new Set(rows.map((row) => row.layer))].sort((a, b) => (a === "other") - (b === "other") || naturally(a, b));
  const together = Math.ceil(layers.length / MOST_LAYERS), labels = [];
  for (let i = 0; i < layers.length; i += together)
    labels.push(together > 1 ? `${layers[i]} to ${layers[Math.min(i + together, layers.length) - 1]}` : layers[i]);
  const hasOneStack = new Set(layers.filter((layer) => layer !== "other").map((layer) => layer.replace(/\d+$/, ""))).size === 1;
  const ticks = layers.filter((_, i) => i % together === 0).map((layer) => (hasOneStack ? layer.replace(/.*\./, "") : cut(layer, 24)));
  return { places: new Map(layers.map((layer, i) => [layer, Math.floor(i / together)])), labels, ticks };
}

function drawLegend(low, high) {
  const steps = Array.from({ length: 40 }, (_, i) => svg("rect", { x: 6 * i, width: 6.5, height: 10, fill: colour(i / 39) }));
  byId("legend").append(svg("svg", { width: 560, height: 28, role: "img", "aria-label": "Colour scale" }, steps,
    [0, 0.5, 1].map((at) => text(240 * at, 23, at ? (at < 1 ? "middle" : "end") : "start", shortPercent(low * (high / low) ** at))),
    text(252, 10, "start", "relative error, on one logarithmic scale; an outline is exact")));
}

function drawMaps(candidates) {
  const all = candidates.flatMap((candidate) => candidate.counted), roles = roleAxis(all), layers = layerAxis(all);
  const maps = candidates.map(({ counted }) =>
    [...groupBy(counted.filter((row) => roles.places.has(row.role)), (row) => `${layers.places.get(row.layer)} ${roles.places.get(row.role)}`)]
      .map(([key, rows]) => ({ place: key.split(" ").map(Number), sum: sumOf(rows), encodings: new Set(rows.map((row) => row.encoding)) })));
  const errors = maps.flat().map(({ sum }) => relativeOf(sum)).filter((error) => error && Number.isFinite(error)).sort((a, b) => a - b);
  if (!roles.labels.length) return byId("maps").append("No compared weight differs.");
  const high = errors.at(-1) ?? 1, low = Math.min(Math.max(errors[0] ?? 1, high / 1000), high / 2);
  drawLegend(low, high);
  const ruler = Object.assign(html("canvas", {}).getContext("2d"), { font: "11px system-ui, sans-serif" });
  const longest = (labels) => Math.ceil(Math.max(...labels.map((label) => ruler.measureText(label).width)));
  const names = roles.labels.map((label) => cut(label, 28)), left = longest(names) + 8, line = 16;
  const room = 1200 / Math.min(candidates.length, 3) - 40 - left; // up to three abreast
  const cell = Math.min(Math.max(Math.floor(room / layers.labels.length), 6), 24);
  const slants = longest(layers.ticks) > 40, every = Math.ceil((slants ? 14 : 26) / cell), bottom = line * names.length;
  candidates.forEach(({ label }, index) => {
    const cells = maps[index].map(({ place: [layer, role], sum, encodings }) => {
      const error = relativeOf(sum), look = error ? { fill: colour(Math.log(error / low) / Math.log(high / low)) } : { class: "exact" };
      const about = `${layers.labels[layer]}, ${roles.labels[role]}: ${percent(error)} at ${bitsOf(sum).toFixed(2)} bits (${[...encodings].join(", ")})`;
      return svg("rect", { x: left + cell * layer, y: line * role, width: cell - 1, height: line - 1, ...look }, svg("title", {}, about));
    });
    const ticks = layers.ticks.flatMap((tick, i) => {
      const [x, y] = [left + cell * (i + 0.5), bottom + 12];
      return i % every ? [] : text(x, y, slants ? "end" : "middle", tick, slants ? { transform: `rotate(-60 ${x} ${y})` } : {});
    });
    const area = { width: left + cell * layers.labels.length + 14, height: bottom + (slants ? longest(layers.ticks) + 12 : 30) };
    byId("maps").append(html("figure", { class: "scrolls" }, html("figcaption", {}, label),
      svg("svg", { ...area, role: "img", "aria-label": "Relative error by layer and role" }, cells, ticks,
        names.map((name, i) => text(left - 6, line * i + 11, "end", name)),
        slants ? [] : text((left + area.width) / 2, bottom + 26, "middle", "layer"))));
  });
}

function drawHistogram({ name, reach, counts }, row) {
  const [width, height] = [264, 64], bar = width / counts.length, most = Math.max(...counts);
  const bars = counts.map((count, i) => {
    const tall = count ? Math.max((height * count) / most, 1) : 0;
    return svg("rect", { x: bar * i, y: height - tall, width: bar - 1, height: tall, class: "mark" }, svg("title", {}, `${count} weights`));
  });
  return html("figure", {},
    svg("svg", { width, height: height + 16, role: "img", "aria-label": "Histogram of errors" }, bars, rule(0, height, width, height),
      [["start", -1], ["middle", 0], ["end", 1]].map(([anchor, side]) =>
        text((width * (side + 1)) / 2, height + 13, anchor, String(Number((side * reach).toPrecision(2)))))),
    html("figcaption", {}, name, html("div", { class: "hint" }, `${percent(row.relative)}, ${row.encoding}`)));
}

function drawHistograms(candidates) {
  for (const { label, histograms, rows } of candidates.filter((candidate) => candidate.histograms.length)) {
    const figures = histograms.map((histogram) => drawHistogram(histogram, rows.find((row) => row.name === histogram.name)));
    byId("histograms").append(html("h3", {}, label), html("div", { class: "panels" }, figures));
  }
}

// Only a page of rows is ever in the document.
function drawTable(candidates) {
  const exponent = (value) => value.toExponential(3);
  const columns = [
    ["name", "tensor"], ...(candidates.length > 1 ? [["candidate", "candidate"]] : []), ["role", "role"], ["encoding", "encoding"],
    ["bits", "bits", (value) => value.toFixed(2)], ["relative", "relative error", percent], ["rmse", "RMSE", exponent], ["max", "max error", exponent],
  ];
  const rows = candidates.flatMap((candidate) => candidate.rows), body = html("tbody", {});
  let [sortKey, direction, limit] = [null, 1, PAGE_ROWS];

  function show() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean), candidate = byId("candidate").value;
    const kept = rows.filter((row) => (!candidate || row.candidate === candidate) &&
      words.every((word) => (row.words ??= `${row.name} ${row.role} ${row.encoding}`.toLowerCase()).includes(word)));
    body.replaceChildren(...kept.slice(0, limit).map((row) => html("tr", {},
      columns.map(([key, , format]) => html("td", format ? { class: "number" } : {}, format ? format(row[key]) : row[key])))));
    byId("count").textContent = `${Math.min(limit, kept.length).toLocaleString("en")} of ${kept.length.toLocaleString("en")}`;
    byId("more").hidden = kept.length <= limit;
  }

  function sortBy(key, isNumber) {
    direction = key === sortKey ? -direction : isNumber ? -1 : 1;
    sortKey = key;
    const order = isNumber ? (a, b) => (a > b) - (a < b) : naturally;
    rows.sort((a, b) => direction * order(a[key], b[key]));
    headings.forEach((heading, i) => heading.setAttribute("aria-sort", columns[i][0] !== key ? "none" : direction > 0 ? "ascending" : "descending"));
    show();
  }

  const headings = columns.map(([key, title, format]) => {
    const heading = html("th", format ? { class: "number" } : {}, html("button", { type: "button" }, title));
    heading.addEventListener("click", () => sortBy(key, Boolean(format)));
    return heading;
  });
  byId("tensors").append(html("thead", {}, html("tr", {}, headings)), body);
  byId("candidate").append(...candidates.map(({ label }) => html("option", { value: label }, label)));
  byId("candidate").hidden = candidates.length < 2;
  for (const id of ["filter", "candidate"]) byId(id).addEventListener("input", () => { limit = PAGE_ROWS; show(); });
  byId("more").addEventListener("click", () => { limit += 5 * PAGE_ROWS; show(); });
  sortBy("relative", true);
}

const report = JSON.parse(byId("data").textContent), parsed = report.candidates.map(parseCandidate);
byId("original").textContent = report.original[0];
for (const draw of [drawSizes, drawSummary, drawMaps, drawHistograms, drawTable]) draw(parsed);
