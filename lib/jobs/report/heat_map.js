// One candidate's relative error by layer and role. Its colours span that candidate's own errors, so that they show
// where it is weak: on a scale shared with coarser and finer ones, it would be of one colour.

const MOST_LAYERS = 160;
const MOST_ROLES = 24;
const USUAL_ROLES = ["embedding", "q", "k", "v", "qkv", "o", "gate", "up", "gate and up", "down", "router", "experts"];
// The colours are Cividis, whose lightness rises steadily, so that it reads the same with any colour vision.
const SCALE = [[0, 34, 78], [53, 69, 108], [102, 105, 112], [148, 142, 119], [200, 184, 102], [254, 232, 56]];

function colour(fraction) {
  const place = clamp(fraction, 0, 1) * (SCALE.length - 1);
  const low = Math.min(Math.floor(place), SCALE.length - 2);
  const channels = SCALE[low].map((value, i) => Math.round(value + (SCALE[low + 1][i] - value) * (place - low)));
  return `rgb(${channels})`;
}

// Gives the place of each role that has an error. Past the limit, the roles with the fewest weights share the last.
function roleAxis(rows) {
  const inexact = rows.filter((row) => row.squaredError);
  const roles = [...groupBy(inexact, (row) => row.role)]
    .map(([role, members]) => [role, sumOf(members).weights])
    .sort((a, b) => b[1] - a[1])
    .map(([role]) => role);
  const rank = (role) => (USUAL_ROLES.includes(role) ? USUAL_ROLES.indexOf(role) : USUAL_ROLES.length);
  const labels = roles.slice(0, MOST_ROLES).sort((a, b) => rank(a) - rank(b) || naturally(a, b));
  const places = new Map(roles.map((role) => [role, labels.includes(role) ? labels.indexOf(role) : MOST_ROLES]));
  return { places, labels: roles.length > MOST_ROLES ? [...labels, "the rest"] : labels };
}

// Gives the place of each layer. Past the limit, neighbours share a place.
function layerAxis(rows) {
  const layers = [...new Set(rows.map((row) => row.layer))].sort(byLayer);
  const together = Math.ceil(layers.length / MOST_LAYERS);
  const labels = [];
  for (let i = 0; i < layers.length; i += together) {
    const last = layers[Math.min(i + together, layers.length) - 1];
    labels.push(together > 1 ? `${layers[i]} to ${last}` : layers[i]);
  }
  // In a model with one stack of layers, a tick needs only the layer's number.
  const stacks = new Set(layers.filter((layer) => layer !== "other").map((layer) => layer.replace(/\d+$/, "")));
  const ticks = layers
    .filter((_, i) => i % together === 0)
    .map((layer) => (stacks.size === 1 ? layer.replace(/.*\./, "") : cut(layer, 24)));
  return { places: new Map(layers.map((layer, i) => [layer, Math.floor(i / together)])), labels, ticks };
}

function drawColourScale(low, high) {
  const swatch = (i) => svg("rect", { x: 6 * i, width: 6.5, height: 10, fill: colour(i / 39) });
  const steps = Array.from({ length: 40 }, (_, i) => swatch(i));
  const tick = (at, anchor) => text(240 * at, 23, anchor, shortPercent(rounded(low * (high / low) ** at, 2)));
  return svg("svg", { width: 242, height: 28, role: "img", "aria-label": "Colour scale" },
    steps, tick(0, "start"), tick(0.5, "middle"), tick(1, "end"));
}

// Sums the rows that share a layer and a role on the two axes.
function cellsOf(rows, roles, layers) {
  const placeOf = (row) => ({ layer: layers.places.get(row.layer), role: roles.places.get(row.role) });
  const shown = rows.filter((row) => roles.places.has(row.role));
  const groups = groupBy(shown, (row) => JSON.stringify(placeOf(row)));
  return [...groups.values()].map((members) => ({ ...placeOf(members[0]), ...sumOf(members) }));
}

// `rows` has at least one with an error.
function drawHeatMap(rows) {
  const roles = roleAxis(rows);
  const layers = layerAxis(rows);
  const cells = cellsOf(rows, roles, layers);
  const errors = cells.map(relativeOf).filter((error) => error && Number.isFinite(error)).sort(ascending);
  const high = errors.at(-1) ?? 1;
  // The scale spans at least a quarter, so that noise does not look like a pattern.
  const low = clamp(errors[0] ?? 1, high / 1000, high / 1.25);

  const longest = (labels) => Math.max(...labels.map((label) => widthOf(label, 11)));
  const names = roles.labels.map((label) => cut(label, 28));
  const left = longest(names) + 8;
  const step = { x: clamp(Math.floor((600 - left) / layers.labels.length), 6, 36), y: 22 };
  const bottom = step.y * names.length;
  const squares = cells.map((cell) => {
    const error = relativeOf(cell);
    const look = error ? { fill: colour(Math.log(error / low) / Math.log(high / low)) } : { class: "exact" };
    const where = `${layers.labels[cell.layer]}, ${roles.labels[cell.role]}`;
    const figures = `${percent(error)} at ${bitsOf(cell).toFixed(2)} bits (${encodingsOf(cell)})`;
    const box = { x: left + step.x * cell.layer, y: step.y * cell.role, width: step.x - 1, height: step.y - 1 };
    return svg("rect", { ...box, ...look }, svg("title", {}, `${where}: ${figures}`));
  });
  const slants = longest(layers.ticks) > 40;
  const every = Math.ceil((slants ? 14 : 30) / step.x);
  const ticks = layers.ticks.flatMap((tick, i) => {
    if (i % every) return [];
    const x = left + step.x * (i + 0.5);
    const y = bottom + 12;
    return slants ? text(x, y, "end", tick, { transform: `rotate(-60 ${x} ${y})` }) : text(x, y, "middle", tick);
  });
  const width = left + step.x * layers.labels.length + 14;
  const height = bottom + (slants ? longest(layers.ticks) + 12 : 30);
  const roleNames = names.map((name, i) => text(left - 6, step.y * i + 14, "end", name));
  const axisTitle = slants ? [] : text((left + width) / 2, bottom + 26, "middle", "layer");
  const attributes = { width, height, id: "map", role: "img", "aria-label": "Relative error by layer and role" };
  const map = svg("svg", attributes, squares, ticks, roleNames, axisTitle);
  return [
    html("div", { class: "scrolls" }, map),
    drawColourScale(low, high),
    hint("The colours span this candidate's own errors. An outline is exact."),
  ];
}
