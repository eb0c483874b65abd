// The chart of each candidate's error against its size. Both axes are logarithmic, since errors span several decades.

const CHART = { width: 540, left: 62, top: 24, right: 534, below: 40 };
const LOW_BAND = 34; // the height of the strip for errors that the axis cannot show, such as zero
const ERROR_RANGE = 10000; // the most that the axis spans, so that one nearly exact candidate does not squeeze the rest
const LONGEST_LABEL = 24;

// Gives about five round values between two positive ones.
function ticksBetween(low, high) {
  const isShown = (tick) => tick >= low && tick <= high;
  const first = Math.floor(Math.log10(low));
  const decades = Array.from({ length: Math.floor(Math.log10(high)) - first + 1 }, (_, i) => 10 ** (first + i));
  // Each set of multiples is finer than the one before, and the first that gives enough ticks is used.
  for (const factors of [[1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]]) {
    const ticks = decades.flatMap((decade) => factors.map((factor) => factor * decade)).filter(isShown);
    const enough = factors.length > 3 ? 3 : 4;
    if (ticks.length >= enough) return ticks;
  }
  // The range is too narrow for those, so the ticks are evenly spaced.
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = power * [1, 2, 5, 10].find((factor) => 6 * factor * power >= high - low);
  return Array.from({ length: 7 }, (_, i) => step * (Math.ceil(low / step) + i)).filter(isShown);
}

// Gives an axis from pixel `from` to pixel `to` that holds the values, with a margin at each end. Its ends are at least
// `leastRatio` apart, so that a small difference looks small.
function logAxis(values, from, to, leastRatio) {
  const least = Math.min(...values);
  const most = Math.max(...values);
  const margin = Math.max((most / least) ** 0.1, Math.sqrt((leastRatio * least) / most));
  const low = least / margin;
  const high = most * margin;
  const place = (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low);
  return { place, ticks: ticksBetween(low, high) };
}

// Gives x() and y(), and the grid that shows them.
function drawAxes(view, models, bottom) {
  const { left, top, right } = CHART;
  const errors = models.map((model) => model.error);
  const floor = Math.max(...errors, 0) / ERROR_RANGE;
  const onAxis = errors.filter((error) => error > floor);
  const inBand = errors.filter((error) => error <= floor);
  const axisBottom = inBand.length ? bottom - LOW_BAND : bottom;
  const sizes = logAxis(models.map((model) => model.bytes), left, right, 1.2);
  const heights = onAxis.length ? logAxis(onAxis, axisBottom, top, 3) : { ticks: [] };
  const y = (error) => (error > floor ? heights.place(error) : bottom - LOW_BAND / 2);
  const grid = [
    text(0, 12, "start", `${view.errorTitle} (log scale; lower is better)`),
    text((left + right) / 2, bottom + 34, "middle", `${view.sizeTitle} (log scale)`),
  ];
  if (inBand.length) {
    const name = inBand.every((error) => error === 0) ? "0" : `\u2264${view.tick(rounded(floor, 2))}`;
    grid.push(svg("rect", { x: left, y: axisBottom, width: right - left, height: LOW_BAND, class: "band" }));
    grid.push(text(left - 6, y(0) + 4, "end", name, { class: "error-tick" }));
  }
  for (const tick of heights.ticks) {
    const at = heights.place(tick);
    grid.push(line(left, at, right, at, "rule"));
    grid.push(text(left - 6, at + 4, "end", view.tick(tick), { class: "error-tick" }));
  }
  for (const tick of sizes.ticks) {
    const at = sizes.place(tick);
    grid.push(line(at, top, at, bottom, "rule"));
    grid.push(text(at, bottom + 16, "middle", size(tick), { class: "size-tick" }));
  }
  grid.push(svg("rect", { x: left, y: top, width: right - left, height: bottom - top, class: "frame" }));
  return { x: sizes.place, y, grid, lowest: axisBottom, isOnAxis: (error) => error > floor };
}

function drawErrorBar({ x, model: { error, spread } }, axes) {
  if (!spread || !axes.isOnAxis(error)) return [];
  const from = Math.min(axes.y(error - spread), axes.lowest);
  const to = Math.max(axes.y(error + spread), CHART.top);
  return line(x, from, x, to, "spread");
}

// One group has all that belongs to a model, so that it is chosen and highlighted as one.
function drawPoint(point, label, axes, view) {
  const { x, y, model } = point;
  const parts = [svg("title", {}, `${model.label}: ${view.format(model.error)} at ${size(model.bytes)}`)];
  parts.push(drawErrorBar(point, axes));
  if (label?.leader) parts.push(line(x, y, label.leader[1].x, label.leader[1].y, "leader"));
  parts.push(svg("circle", { cx: x, cy: y, r: POINT_RADIUS }));
  if (label) parts.push(text(label.box.left, label.box.top + 12, "start", label.words, { class: "label" }));
  return svg("g", { class: `point ${model.standing}`, ...rankAttribute(model) }, ...parts);
}

function drawKey(points, unlabelled) {
  const meanings = { best: "best for its size", beaten: "beaten by one that is no larger", partial: "partly compared" };
  const entries = Object.entries(meanings)
    .filter(([standing]) => points.some(({ model }) => model.standing === standing))
    .map(([standing, meaning]) => html("span", { class: standing }, html("span", { class: "dot" }), meaning));
  if (unlabelled) entries.push(html("span", {}, `${counted(unlabelled, "point")} without room for a label`));
  return html("figcaption", { class: "hint" }, entries);
}

function drawChart(view, ranked) {
  const drawable = (model) => model.bytes > 0 && Number.isFinite(model.error);
  const shown = ranked.filter(drawable);
  if (!shown.length) {
    byId("chart").remove();
    return;
  }
  const texts = shown.map(({ rank, name }) => [`#${rank} ${cut(name, LONGEST_LABEL)}`, `#${rank}`]);
  // The original gives a few candidates a scale, but would squeeze many into a corner.
  if (shown.length <= 3 && drawable(view.original)) {
    shown.push(view.original);
    texts.push(["original"]);
  }
  const height = clamp(220 + 20 * ranked.length, 240, 520);
  const bottom = height - CHART.below;
  const axes = drawAxes(view, shown, bottom);
  const points = shown.map((model, i) => ({ x: axes.x(model.bytes), y: axes.y(model.error), model, texts: texts[i] }));
  const frontier = points.filter(({ model }) => model.standing === "best");
  const segments = frontier.slice(1).map((point, i) => [frontier[i], point]);
  const area = { left: CHART.left + 3, top: CHART.top + 1, right: CHART.right - 3, bottom: bottom - 1 };
  const labels = placeLabels(points, area, segments);
  const lines = segments.map(([from, to]) => line(from.x, from.y, to.x, to.y, "frontier"));
  const labelOf = (point) => labels.find((label) => label.point === point);
  // The best are drawn last, so that no other hides them.
  const marks = points.map((point) => drawPoint(point, labelOf(point), axes, view)).reverse();
  const attributes = {
    viewBox: `0 0 ${CHART.width} ${height}`,
    role: "img",
    "aria-label": `${view.errorTitle} against size`,
  };
  byId("chart").append(svg("svg", attributes, axes.grid, lines, marks));
  if (ranked.length > 1) byId("chart").append(drawKey(points, points.length - labels.length));
}
