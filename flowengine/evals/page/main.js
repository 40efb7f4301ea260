// The report, from top to bottom.

const repeats = report.repeat > 1 ? `, ${counted(report.repeat, "repeat")}` : "";
fill(byId("identity"), h("b", null, report.file), h("small", null, report.size + repeats));
fill(
  byId("report"),
  verdict(),
  report.description && h("p.faint", null, report.description),
  report.scores.map(scoreCard),
  costCard(),
  report.scores.map(confusionCard),
  rowsCard("Rows that changed", report.changed, "drops first"),
  rowsCard(report.changed.count ? "Other rows that fell short" : "Rows that fell short", report.missed, "lowest first"),
);
for (const figure of document.querySelectorAll("figure")) figure.dispatchEvent(new Event("measure"));
