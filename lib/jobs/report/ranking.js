// Ranks the candidates, finds those that nothing smaller beats, and draws the verdict and the table.

const beats = (a, b) => a.bytes <= b.bytes && a.error <= b.error && (a.bytes < b.bytes || a.error < b.error);

function wholeThenByError(a, b) {
  if (a.isPartial !== b.isPartial) return a.isPartial ? 1 : -1;
  return ascending(a.error, b.error) || a.bytes - b.bytes;
}

// Sorts by error, and gives each candidate a `rank`, a `standing` and, if it is beaten, a `rival`. The figures of a
// partial candidate leave some weights out, so it comes last and neither beats another nor is beaten.
function rankCandidates(candidates) {
  const ranked = [...candidates].sort(wholeThenByError);
  const whole = ranked.filter((candidate) => !candidate.isPartial);
  ranked.forEach((candidate, index) => {
    candidate.rank = index + 1;
    candidate.standing = "partial";
    if (candidate.isPartial) return;
    candidate.rival = whole.find((other) => beats(other, candidate));
    candidate.standing = candidate.rival ? "beaten" : "best";
  });
  return ranked;
}

// Gives each candidate a `name`, which is its label less the file's extension. The files of one folder tend to differ
// only in a word near the end, so long names also lose the words that they all begin with. Returns those words.
function nameCandidates(candidates) {
  const labels = candidates.map(({ label }) => label);
  const bare = labels.map((label) => label.replace(/(.)(\/+|\.(gguf|safetensors|uqff|onnx))$/, "$1"));
  const names = new Set(bare).size === bare.length ? bare : labels;
  const beginnings = [...names[0].matchAll(/[-./]/g)].map((found) => names[0].slice(0, found.index + 1));
  const isShared = (beginning) => names.every((name) => name.length > beginning.length && name.startsWith(beginning));
  const areLong = names.length > 1 && names.some((name) => name.length > 20);
  const shared = areLong ? (beginnings.findLast(isShared) ?? "") : "";
  candidates.forEach((candidate, i) => {
    candidate.name = names[i].slice(shared.length);
  });
  return shared;
}

function verdictOf(view, ranked) {
  const name = (candidate) => html("strong", {}, candidate.label);
  const best = ranked.filter((candidate) => candidate.standing === "best");
  if (!best.length) return ["No candidate could be compared in full."];
  const [first] = best;
  const figures = `${view.errorTitle} of ${view.format(first.error)} at ${size(first.bytes)}`;
  if (ranked.length === 1) return [name(first), ` has a ${figures}.`];
  if (best.length === 1) {
    const others = ranked.some((candidate) => candidate.isPartial) ? "No other that was compared in full" : "No other";
    return [name(first), ` has a ${figures}. ${others} is smaller, or closer to the original.`];
  }
  return [
    html("strong", {}, "Take the first bold row that fits your memory."),
    ` Of ${ranked.length} candidates, ${best.length} are the best for their size.`,
  ];
}

function drawRanking(view, ranked, sharedBeginning) {
  const name = (model) => [
    html("span", { class: "dot" }),
    model.rank ? html("button", { type: "button", title: model.label }, model.name) : model.label,
  ];
  const columns = [
    { title: "#", show: (model) => String(model.rank ?? "") },
    { title: sharedBeginning ? `${sharedBeginning}\u2026` : "candidate", isText: true, show: name },
    { title: "size", show: (model) => size(model.bytes) },
    { title: "bits", show: (model) => model.bits.toFixed(2) },
    ...view.columns,
  ];
  const showRival = ({ rival }) => (rival ? html("span", { title: rival.label }, `#${rival.rank}`) : "");
  if (ranked.some((candidate) => candidate.rival)) columns.push({ title: "beaten by", show: showRival });
  const noteRow = (note) =>
    html("tr", { class: "note" }, html("td", {}), html("td", { colspan: columns.length - 1 }, note));
  const bodyOf = (model) =>
    html("tbody", { class: model.standing, ...rankAttribute(model) }, rowOf(columns, model), model.notes.map(noteRow));
  const models = view.original.bytes ? [view.original, ...ranked] : ranked;
  byId("ranking").append(html("thead", {}, headingsOf(columns)), ...models.map(bodyOf));
}
