// The text of the page: its heading, the winner's schedule and the table of trials.

/** @param {string} tag @param {(Node | string)[]} cells @returns {HTMLElement} */
function row(tag, cells) {
  return element("tr", ...cells.map((cell) => element(tag, cell)));
}

function writeHeading() {
  document.title = document.getElementById("name").textContent = study.name;
  const state = { running: "still running", died: "its driver died" }[study.state] ?? study.state.replace("_", " ");
  const aims = (study.objectives ?? [study]).map(({ metric, mode }) => `${mode}imises ${metric}`);
  const limits = Object.entries(study.constraints ?? {}).flatMap(([name, { min, max }]) =>
    [min === null ? [] : `${name} at least ${show(min)}`, max === null ? [] : `${name} at most ${show(max)}`].flat());
  document.getElementById("about").textContent =
    `${[...aims, ...limits].join(", ").replace(/^m/, "M")}; ${state}. ` +
    `${study.simulated ? "Simulated node: trained on the CPU. " : ""}As of ${new Date(study.written * 1000).toLocaleString()}.`;

  const fact = (headline, detail) => document.getElementById("facts").append(element("div", element("strong", headline), detail));
  const { best, gpu_seconds: time } = study;
  if (best) {
    const varied = study.parameters.map(({ name, values }) => `${name} = ${show(values[best.id])}`);
    fact(`Best: trial ${best.id}, ${study.metric} ${show(best.value)}${typeof best.spread === "number" ? ` \u00b1 ${show(best.spread)}` : ""}`, varied.join(", "));
  } else {
    fact("No best trial", study.why_no_best);
  }
  const counts = new Map();
  for (const trial of trials) counts.set(trial.state, (counts.get(trial.state) ?? 0) + 1);
  fact(`${trials.length} trial${trials.length === 1 ? "" : "s"}`, [...counts].map(([name, count]) => `${count} ${name}`).join(", "));
  const percent = (whole) => `${Math.round((100 * time.in_steps) / whole)}%`;
  if (time.held > 0) fact(`${percent(time.held)} in training steps`, `of the GPU time that trials held, and ${percent(time.available)} of all that was available`);
}

/** @param {HTMLElement} section */
function writeSchedule(section) {
  if ((section.hidden = study.exploits.length === 0 || !study.best)) return;
  const configs = study.best.schedule.map(({ config }) => new Map(flattened(config)));
  const isDrawn = (name) => study.parameters.some((parameter) => parameter.name === name);
  const names = [...configs[0].keys()].filter((name) => isDrawn(name) || new Set(configs.map((config) => show(config.get(name)))).size > 1);
  const rows = study.best.schedule.map(({ iteration, trial }, i) =>
    row("td", [iteration, trial, ...names.map((name) => configs[i].get(name))].map(show)));
  addTable(section, ["from iteration", "trial", ...names], rows);
}

/** @param {HTMLElement} section */
function writeTrials(section) {
  const PAGE = 100;
  const [filter, table, more] = ["input", "table", ":scope > button"].map((selector) => section.querySelector(selector));
  const judged = [...(study.objectives ?? []).map(({ metric }) => metric), ...Object.keys(study.constraints ?? {})];
  const others = [...new Set([...judged, ...study.curves.map(({ name }) => name)])].filter((name) => name !== study.metric).slice(0, 6);
  const columns = [
    ["trial", (trial) => trial.id],
    ["state", (trial) => trial.state],
    [study.metric, (trial) => trial.score],
    ["iterations", (trial) => trial.iterations],
    ...(trials.some((trial) => trial.node) ? [["node", (trial) => trial.node]] : []),
    ...others.map((name) => [name, (trial) => [trial.values ?? {}, trial.metrics].find((values) => Object.hasOwn(values, name))?.[name] ?? null]),
    ...(study.constraints ? [["constraints", (trial) => (trial.feasible ? "met" : "not met")]] : []),
    ...(study.objectives ? [["front", (trial) => (front.has(trial.id) ? "on it" : null)]] : []),
    ...study.parameters.map(({ name, values }) => [name, (trial) => values[trial.id]]),
    ["error or wait", (trial) => trial.error ?? trial.waiting_for],
  ];
  const view = { column: 2, direction: sign, rows: PAGE };

  // What is missing comes last, in either direction.
  const compare = (one, other) => {
    const [a, b] = [one, other].map(columns[view.column][1]);
    if (a === null || b === null) return (a === null) - (b === null);
    return view.direction * (typeof a === "number" && typeof b === "number" ? a - b : show(a).localeCompare(show(b)));
  };
  const cellOf = (text) => {
    const [first, ...rest] = text.split("\n");
    return rest.length === 0 ? text : element("details", element("summary", first), element("pre", rest.join("\n")));
  };
  const heading = row("th", columns.map(([name], column) => {
    const button = element("button", name);
    button.onclick = () => update({ column, direction: view.column === column ? -view.direction : 1 });
    return button;
  }));
  const body = element("tbody");
  const markChosen = () => [...body.rows].forEach((line) => line.classList.toggle("chosen", line.trial === selection.id));

  function update(changes) {
    Object.assign(view, changes);
    const wanted = filter.value.toLowerCase();
    const texts = (trial) => columns.map(([, valueOf]) => show(valueOf(trial)));
    const shown = trials.filter((trial) => !wanted || texts(trial).join(" ").toLowerCase().includes(wanted)).sort(compare);
    body.replaceChildren(...shown.slice(0, view.rows).map((trial) =>
      Object.assign(row("td", texts(trial).map(cellOf)), {
        trial: trial.id,
        className: trial.id === bestId ? "best" : trial.state,
        onclick: () => selection.toggle(trial.id),
      })));
    [...heading.cells].forEach((cell, column) => {
      cell.ariaSort = column !== view.column ? null : view.direction > 0 ? "ascending" : "descending";
    });
    more.hidden = shown.length <= view.rows;
    more.textContent = `Show more of the ${shown.length}`;
    markChosen();
  }

  table.append(element("thead", heading), body);
  filter.oninput = () => update({ rows: PAGE });
  more.onclick = () => update({ rows: view.rows * 4 });
  selection.listeners.push(markChosen);
  update({});
}

writeHeading();
for (const [id, fill] of Object.entries({
  curves: drawCurves, progress: drawProgress, front: drawFront, repeats: writeRepeats,
  importance: writeImportance, parallel: drawParallel, slices: drawSlices,
  timeline: drawTimeline, family: drawFamily, schedule: writeSchedule, trials: writeTrials,
})) fill(document.getElementById(id));
