// What the study has found beside its best trial: its front, its configs' means, and which
// parameters mattered.

/** @param {HTMLElement} parent @param {string[]} names @param {HTMLElement[]} rows */
function addTable(parent, names, rows) {
  parent.append(Object.assign(element("div", element("table", row("th", names), ...rows)), { className: "scroll" }));
}

/** @param {number} id @param {unknown[]} values @returns {HTMLElement} A row that ends with the trial's parameters. */
function configRow(id, values) {
  const cells = [id, ...values, ...study.parameters.map((parameter) => parameter.values[id])].map(show);
  return Object.assign(row("td", cells), { className: id === bestId ? "best" : "", onclick: () => selection.toggle(id) });
}

const MOST_CONFIGS_LISTED = 10;

/** Plots the first objective against each of the others. @param {HTMLElement} section */
function drawFront(section) {
  if ((section.hidden = !study.objectives)) return;
  const others = study.objectives.slice(1);
  const members = study.ranking.filter(({ id }) => front.has(id));
  section.append(element("p", `No other config beats these ${members.length} in every objective. They are green, and the best is orange`));
  const up = scoreScale(study.ranking.map(({ value }) => value));
  for (const { metric } of others) {
    // Costs such as a model's size often span decades, which would crowd the front into a corner.
    const given = study.ranking.map(({ values }) => values[metric]).filter(Number.isFinite).sort((a, b) => a - b);
    const across = numberScale(given, { log: given[0] > 0 && given.at(-1) > 100 * given[0] });
    const place = ({ value, values }) => [across.at(values[metric]), up.at(value)];
    new Plot(section, `${study.metric} against ${metric}`, 260, (plot) => {
      plot.axes(across, up, `${metric}, with ${study.metric} upward`);
      if (others.length === 1) plot.line(members.map(place), { colour: "#2b8a3e", width: 1 });
      for (const standing of inLayers(study.ranking, ({ id }) => id)) plot.dot(...place(standing), lookOf(standing.id), standing.id);
    });
  }
}

/** @param {HTMLElement} section */
function writeRepeats(section) {
  if ((section.hidden = !study.configs)) return;
  const configs = study.configs.filter(({ feasible }) => feasible);
  section.append(element("p", `The best ${Math.min(configs.length, MOST_CONFIGS_LISTED)} of ${configs.length}. The spread is a standard deviation`));
  addTable(section, ["best trial", study.metric, "spread", "repeats", ...study.parameters.map(({ name }) => name)],
    configs.slice(0, MOST_CONFIGS_LISTED).map(({ id, value, spread, repeats }) => configRow(id, [value, spread, repeats.length])));
}

/** @param {HTMLElement} section */
function writeImportance(section) {
  if ((section.hidden = study.parameters.length === 0 || study.exploits.length > 0)) return;
  const shares = Object.entries(study.importance).sort(([, one], [, other]) => other - one);
  section.append(element("p", shares.length ? `Each one's share of the effect on ${study.metric}` : `Not known: ${study.why_no_importance}.`));
  const bar = (share) => Object.assign(element("meter"), { value: share });
  if (shares.length) addTable(section, ["parameter", "share", ""], shares.map(([name, share]) => row("td", [name, `${Math.round(100 * share)}%`, bar(share)])));
  section.append(...study.edges.map((note) => Object.assign(element("p", note), { className: "note" })));
}
