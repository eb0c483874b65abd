// Draws the page from a view, which has all that differs between a diff and a score:
//
//   title, heading, method     texts for the top of the page
//   errorTitle, sizeTitle      the names of the chart's axes
//   format(), tick()           an error as a figure, and as a mark on the axis
//   original                   {bytes, bits}
//   candidates                 each {label, source, bytes, bits, error, spread, notes, isPartial}
//   columns                    of the ranking, after the bits; they get the original too, which has no rank
//   drawDetails()              the elements about one candidate

function choose(view, candidate) {
  for (const node of document.querySelectorAll("[data-rank]"))
    node.classList.toggle("chosen", Number(node.dataset.rank) === candidate.rank);
  byId("candidate").value = candidate.rank;
  byId("source").textContent = candidate.source === candidate.label ? "" : candidate.source;
  byId("details").replaceChildren(...view.drawDetails(candidate));
}

function drawPage(view) {
  view.original = { ...view.original, label: "original", standing: "original", error: 0, notes: [] };
  const ranked = rankCandidates(view.candidates);
  const sharedBeginning = nameCandidates(ranked);
  document.title = view.title;
  byId("heading").textContent = view.heading;
  byId("method").textContent = view.method;
  byId("verdict").append(...verdictOf(view, ranked));
  drawChart(view, ranked);
  drawRanking(view, ranked, sharedBeginning);

  const menu = byId("candidate");
  menu.append(...ranked.map(({ rank, label }) => html("option", { value: rank }, `#${rank} ${label}`)));
  menu.addEventListener("change", () => choose(view, ranked[menu.value - 1]));
  for (const node of document.querySelectorAll("[data-rank]"))
    node.addEventListener("click", () => choose(view, ranked[node.dataset.rank - 1]));
  // An exact copy has no details worth a first look.
  choose(view, ranked.find((candidate) => candidate.error > 0) ?? ranked[0]);
}

const report = JSON.parse(byId("data").textContent);
drawPage(report.score ? scoreView(report.score) : diffView(report.diff));
