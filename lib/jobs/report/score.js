// The view of a score, from the JSON that qfs.h describes.

function divergence(value) {
  if (value === 0) return "0";
  return Math.abs(value) < 0.0001 ? value.toExponential(1) : value.toPrecision(3);
}

// The standard error is shown in the same notation as the mean, and with no more digits.
function showMean({ mean, error }) {
  const shown = divergence(mean);
  if (!error) return shown;
  const decimals = shown.split(".")[1]?.length ?? 0;
  const spread = shown.includes("e") ? error.toExponential(0) : error.toFixed(decimals);
  return [shown, html("span", { class: "hint" }, ` \u00b1${spread}`)];
}

const perplexityOf = ({ perplexity }) => (perplexity < 10000 ? perplexity.toFixed(2) : perplexity.toExponential(2));

function perplexityChange(candidate, original) {
  const ratio = candidate.perplexity / original.perplexity;
  if (ratio >= 10) return `\u00d7${rounded(ratio, 3)}`;
  return `${ratio < 1 ? "\u2212" : "+"}${(100 * Math.abs(ratio - 1)).toFixed(2)}%`;
}

function drawFigures(candidate, original) {
  const { kld } = candidate;
  const figures = [
    ["mean divergence", showMean(kld), "over all scored tokens"],
    ["median", divergence(kld.median), "half of the tokens are closer"],
    ["99th percentile", divergence(kld.p99), "one token in 100 is further"],
    ["largest", divergence(kld.max), "at the worst token"],
    ["perplexity", perplexityOf(candidate), `${perplexityChange(candidate, original)} from ${perplexityOf(original)}`],
    ["top-1 agreement", percent(candidate.top1), "same likeliest token"],
  ];
  const tile = ([name, value, meaning]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, html("strong", {}, value), hint(meaning)));
  return html("dl", { id: "figures" }, figures.map(tile));
}

function drawGroups(groups, by) {
  const order = by === "layer" ? (a, b) => byLayer(a.name, b.name) : (a, b) => b.kld - a.kld;
  const columns = [
    { title: by, isText: true, show: (group) => group.name },
    { title: "size", show: (group) => size(group.bytes) },
    { title: "KL divergence", show: (group) => divergence(group.kld) },
    barColumn(groups, (group) => group.kld),
  ];
  return section("groups", `Divergence by ${by}`,
    hint(`Each is the mean when only that ${by} has this candidate's weights. More bits pay most where a small one has a long bar.`),
    tableOf(columns, [...groups].sort(order)));
}

function scoreView({ original, candidates, by, context, chunks, tokens }) {
  const spread = candidates.some(({ kld }) => kld.error) ? " \u00b1 is the standard error over the chunks." : "";
  return {
    title: "qfs score",
    heading: `Divergence of the outputs from ${original.source}`,
    method: "KL divergence says how far a candidate's odds for the next token are from the original's, and 0 is the same. " +
      `It is the mean over ${counted(tokens, "token")} in ${counted(chunks, "chunk")} of ${count(context)}.${spread}`,
    errorTitle: "KL divergence",
    sizeTitle: "stored size",
    format: divergence,
    tick: (value) => (value < 0.0001 ? rounded(value, 3).toExponential() : String(rounded(value, 3))),
    original,
    candidates: candidates.map((each) => ({ ...each, error: each.kld.mean, spread: each.kld.error, isPartial: false })),
    columns: [
      { title: "KL divergence", show: (model) => (model.rank ? showMean(model.kld) : "") },
      { title: "perplexity", show: perplexityOf },
      { title: "top-1", show: (model) => (model.rank ? percent(model.top1) : "") },
    ],
    drawDetails(candidate) {
      const details = [drawFigures(candidate, original)];
      if (by) details.push(drawGroups(candidate.groups, by));
      return details;
    },
  };
}
