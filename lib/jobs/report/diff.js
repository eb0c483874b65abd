// The view of a diff, from what diff_report.c writes.

const MOST_PROBLEMS = 200;
const WHOLE_SHARE = 0.99; // of the weights; a candidate that lacks only a few buffers is still ranked

const relativeOf = (sum) => (sum.squaredError ? Math.sqrt(sum.squaredError / sum.squares) : 0);
const bitsOf = (sum) => (sum.weights ? (8 * sum.bytes) / sum.weights : 0);
const encodingsOf = (sum) => [...sum.encodings].join(", ");

function sumOf(rows) {
  const sum = { weights: 0, bytes: 0, originalBytes: 0, nonfinite: 0, squaredError: 0, squares: 0 };
  for (const row of rows) {
    for (const key in sum) sum[key] += row[key];
  }
  return { ...sum, encodings: new Set(rows.map((row) => row.encoding)) };
}

// The fields are in the order in which write_row() in diff_report.c writes them.
function parseRow(fields) {
  const [texts, weights, bytes, originalBytes, finite, nonfinite, counts, squaredError, squares, max] = fields;
  const [name, layer, role, encoding] = texts;
  const sums = { nonfinite, squaredError, squares, max };
  const row = { name, layer, role, encoding, weights, bytes, originalBytes, counts, ...sums };
  const rmse = squaredError ? Math.sqrt(squaredError / finite) : 0;
  return { ...row, relative: relativeOf(row), rmse, bits: bitsOf(row) };
}

function parseCandidate({ about, rows: packed }) {
  const rows = packed.map(parseRow);
  const floats = rows.filter((row) => row.counts);
  const overall = sumOf(floats);
  const error = floats.length ? relativeOf(overall) : NaN;
  return { ...about, rows, floats, overall, error, bytes: overall.bytes, bits: bitsOf(overall) };
}

// A candidate that lacks tensors looks smaller, and one with NaN looks closer, than it is.
function noteGaps(candidate, mostWeights) {
  const { weights, nonfinite } = candidate.overall;
  const notes = [];
  if (!weights) notes.push("No float tensor was compared.");
  else if (weights < WHOLE_SHARE * mostWeights)
    notes.push(`Its figures cover only ${Math.floor((100 * weights) / mostWeights)}% as many weights as another's.`);
  if (nonfinite) notes.push(`Its figures leave out ${counted(nonfinite, "element")} with NaN or infinity.`);
  const isPartial = notes.length > 0 || Number.isNaN(candidate.error);
  if (candidate.problems.length) notes.push(`${counted(candidate.problems.length, "tensor")} not fully compared.`);
  return { ...candidate, notes, isPartial };
}

function drawRoles(rows) {
  const roles = [...groupBy(rows, (row) => row.role)]
    .map(([name, members]) => ({ name, ...sumOf(members) }))
    .filter((role) => role.squaredError)
    .sort((a, b) => ascending(relativeOf(b), relativeOf(a)));
  const shown = roles.slice(0, MOST_ROLES);
  const columns = [
    { title: "role", isText: true, show: (role) => role.name },
    { title: "encoding", isText: true, show: encodingsOf },
    { title: "size", show: (role) => size(role.bytes) },
    { title: "bits", show: (role) => bitsOf(role).toFixed(2) },
    { title: "error", show: (role) => percent(relativeOf(role)) },
    barColumn(shown, relativeOf),
  ];
  const rest = shown.length < roles.length ? hint(`These are the worst ${shown.length} of ${count(roles.length)}.`) : [];
  return section("roles", "Relative error by role", tableOf(columns, shown), rest);
}

function drawHistogram({ name, reach, counts }, row) {
  const width = 264;
  const height = 64;
  const step = width / counts.length;
  const most = Math.max(...counts);
  const bars = counts.map((weights, i) => {
    const barHeight = weights ? Math.max((height * weights) / most, 1) : 0;
    const bar = { x: step * i, y: height - barHeight, width: step - 1, height: barHeight, class: "mark" };
    return svg("rect", bar, svg("title", {}, `${weights} weights`));
  });
  const tick = (side, anchor) => text((width * (side + 1)) / 2, height + 13, anchor, String(rounded(side * reach, 2)));
  const axis = [line(0, height, width, height, "rule"), tick(-1, "start"), tick(0, "middle"), tick(1, "end")];
  const drawing = svg("svg", { width, height: height + 16, role: "img", "aria-label": "Histogram of errors" }, bars, axis);
  const caption = html("figcaption", {}, name, hint(`${percent(row.relative)}, ${row.encoding}`));
  return html("figure", {}, drawing, caption);
}

function drawDiffDetails({ rows, floats, overall, histograms, problems }) {
  const parts = [];
  if (problems.length) {
    const items = problems.slice(0, MOST_PROBLEMS).map((problem) => html("li", {}, problem));
    const summary = html("summary", {}, `${counted(problems.length, "tensor")} not fully compared`);
    parts.push(html("details", {}, summary, html("ul", {}, items)));
  }
  if (overall.squaredError) {
    const rowNamed = (name) => rows.find((row) => row.name === name);
    const figures = histograms.map((histogram) => drawHistogram(histogram, rowNamed(histogram.name)));
    const layers = section("layers", "Relative error by layer", drawHeatMap(floats));
    parts.push(html("div", { class: "panels" }, layers, drawRoles(floats)));
    parts.push(section("histograms", "Errors in the worst tensors",
      hint("Candidate less original, to four times the RMSE. The outer bars also count all that lies beyond."),
      html("div", { class: "panels" }, figures)));
  } else {
    parts.push(html("p", { id: "same" }, "No compared weight differs."));
  }
  return [...parts, drawTensors(rows)];
}

function diffView({ original, candidates }) {
  const parsed = candidates.map(parseCandidate);
  const fullest = parsed.map((candidate) => candidate.overall).reduce((a, b) => (b.weights > a.weights ? b : a));
  const format = (error) => (Number.isNaN(error) ? "-" : percent(error));
  return {
    title: "qfs diff",
    heading: `Error of the weights against ${original.source}`,
    method: "Relative error is the RMS of the difference over the RMS of the original. It can rank close candidates " +
      "wrongly, since some weights matter more than others: qfs score compares the outputs.",
    errorTitle: "relative error",
    sizeTitle: "stored size of the compared tensors",
    format,
    tick: shortPercent,
    original: { bytes: fullest.originalBytes, bits: bitsOf({ ...fullest, bytes: fullest.originalBytes }) },
    candidates: parsed.map((candidate) => noteGaps(candidate, fullest.weights)),
    columns: [{ title: "relative error", show: (model) => (model.rank ? format(model.error) : "") }],
    drawDetails: drawDiffDetails,
  };
}
