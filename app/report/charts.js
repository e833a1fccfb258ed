// One function for each chart. Each fills its section, or hides it if the study has nothing to show.

/** @template T @param {T[]} items @param {(item: T) => number} idOf @returns {T[]} */
function inLayers(items, idOf) {
  return items.toSorted((one, other) => layerOf(idOf(one)) - layerOf(idOf(other)));
}

/** @param {number[]} numbers @returns {[number, number][]} */
function pairsIn(numbers) {
  return Array.from({ length: numbers.length / 2 }, (_, i) => [numbers[2 * i], numbers[2 * i + 1]]);
}

/** Diverged trials would flatten all the others, so values far worse than the rest lie on the edge. */
function scoreScale(values = ranked.map((trial) => trial.score), log = false, direction = sign) {
  const sorted = Float64Array.from(values.filter(Number.isFinite), (value) => direction * value).sort();
  const quantile = (share) => sorted[Math.floor(share * (sorted.length - 1))];
  const spread = quantile(0.9) - quantile(0);
  const fence = log || !(spread > 0) ? Infinity : quantile(0.9) + 3 * spread;
  const fenced = (value) => (value === null ? null : direction * Math.min(direction * value, fence));
  const { at, ticks } = numberScale(values.map(fenced), { log });
  return { at: (value) => at(fenced(value)), ticks };
}

/** @returns {{title: string, since: (time: number) => number}} */
function clockOf() {
  const began = study.attempts[0]?.began ?? 0;
  const span = study.attempts.reduce((latest, attempt) => Math.max(latest, attempt.ended), began) - began;
  const [title, unit] = span > 7200 ? ["hours", 3600] : span > 180 ? ["minutes", 60] : ["seconds", 1];
  return { title, since: (time) => (time - began) / unit };
}

/** @param {HTMLElement} section */
function drawCurves(section) {
  const [choice, log] = section.querySelectorAll("select, input");
  choice.append(...study.curves.map(({ name }) => new Option(name, "", false, name === study.metric)));
  const plot = new Plot(section, "Learning curves", 300, (plot) => {
    const { name, lines } = study.curves[choice.selectedIndex];
    const column = (parity) => lines.flatMap(({ points }) => points.filter((_, i) => i % 2 === parity));
    const across = numberScale(column(0), { whole: true });
    const up = scoreScale(column(1), log.checked, name === study.metric ? sign : 1);
    plot.axes(across, up, study.thinned ? "iteration (long curves are thinned)" : "iteration");
    const byStretch = new Map(lines.map((line) => [`${line.trial} ${line.origin}`, line.points]));
    for (const { trial, origin, points } of inLayers(lines, (line) => line.trial)) {
      // A clone's curve branches off its donor's.
      const { donor, donor_origin: era, donor_iteration: from } = exploitsByNumber.get(origin) ?? {};
      const root = pairsIn(byStretch.get(`${donor} ${era}`) ?? []).filter(([iteration]) => iteration === from);
      const places = [...root, ...pairsIn(points)].map(([iteration, value]) => [across.at(iteration), up.at(value)]);
      if (places.length === 1) plot.dot(...places[0], lookOf(trial), trial);
      else plot.line(places, lookOf(trial), trial);
    }
  });
  choice.onchange = log.onchange = () => plot.redraw();
}

/** @param {HTMLElement} section */
function drawProgress(section) {
  const { title, since } = clockOf();
  const timeOf = (trial) => since(study.scored_at[trial.id] ?? NaN);
  const inOrder = ranked.filter((trial) => Number.isFinite(timeOf(trial))).sort((one, other) => timeOf(one) - timeOf(other));
  const records = pairsIn(study.records).map(([time, value]) => [since(time / 1000), value]);
  const end = Math.max(...records.map(([time]) => time), ...inOrder.slice(-1).map(timeOf), 0);
  const across = numberScale([0, end]);
  const up = scoreScale([...ranked.map((trial) => trial.score), ...records.map(([, value]) => value)]);
  const steps = records.flatMap(([time, value], i) =>
    [time, records[i + 1]?.[0] ?? end].map((moment) => [across.at(moment), up.at(value)]));
  section.append(element("p", `The best ${study.metric} reported by then, and each trial's score`));
  new Plot(section, "Best so far", 300, (plot) => {
    plot.axes(across, up, title);
    plot.line(steps, { colour: "#e8590c", width: 2 });
    for (const trial of inLayers(inOrder, (each) => each.id))
      plot.dot(across.at(timeOf(trial)), up.at(trial.score), lookOf(trial.id), trial.id);
  });
}

const MOST_PARAMETERS_DRAWN = 24;

/** @param {HTMLElement} section */
function drawParallel(section) {
  const axes = [
    ...study.parameters.slice(0, MOST_PARAMETERS_DRAWN).map((parameter) => ({ ...parameter, scale: scaleOf(parameter) })),
    { name: study.metric, values: trials.map((trial) => trial.score), scale: scoreScale() },
  ];
  if ((section.hidden = axes.length < 2)) return;
  const across = (axis) => 0.02 + (0.93 * axis) / (axes.length - 1);
  new Plot(section, "Parallel coordinates", 300, (plot) => {
    for (const { id } of inLayers(trials, (trial) => trial.id))
      plot.line(axes.map(({ scale, values }, axis) => [across(axis), Math.min(Math.max(scale.at(values[id]), 0), 1)]), lookOf(id), id);
    const room = Math.min(plot.frame.width / axes.length, 150);
    axes.forEach(({ name, scale }, axis) => {
      const x = plot.x(across(axis));
      plot.line([[across(axis), 0], [across(axis), 1]], { colour: plot.soft, width: 1 });
      plot.text(name, x, plot.y(0) + 18, "center", room);
      for (const [value, label] of scale.ticks) plot.label(label, x, plot.y(scale.at(value)), axis === axes.length - 1);
    });
  });
}

/** @param {HTMLElement} section */
function drawSlices(section) {
  section.hidden = study.parameters.length === 0;
  const up = scoreScale();
  for (const parameter of study.parameters.slice(0, MOST_PARAMETERS_DRAWN)) {
    const across = scaleOf(parameter);
    new Plot(section.querySelector(".tiles"), `${study.metric} by ${parameter.name}`, 210, (plot) => {
      plot.axes(across, up, parameter.name);
      for (const { id, score } of inLayers(ranked, (trial) => trial.id))
        plot.dot(across.at(parameter.values[id]), up.at(score), lookOf(id), id);
    });
  }
}

/**
 * Gives each attempt that had a share of its GPU the first lane of that GPU that was free.
 * @param {(attempt: object) => string[]} namesOf
 * @returns {Map<object, number>}
 */
function lanesOfShares(namesOf) {
  const lanes = new Map();
  const busyUntil = {};
  for (const attempt of study.attempts.filter(({ gpu_share }) => gpu_share < 1)) {
    const ends = (busyUntil[namesOf(attempt)[0]] ??= []);
    const free = ends.findIndex((ended) => ended <= attempt.began);
    lanes.set(attempt, free < 0 ? ends.length : free);
    ends[lanes.get(attempt)] = attempt.ended;
  }
  return lanes;
}

/** @param {HTMLElement} section */
function drawTimeline(section) {
  const namesOf = ({ node, gpus }) => gpus.map((gpu) => (node ? `${node}:${gpu}` : `GPU ${gpu}`));
  const gpus = [...new Set(study.attempts.flatMap(namesOf))].sort((one, other) => other.localeCompare(one, "en", { numeric: true }));
  if ((section.hidden = gpus.length === 0)) return;
  const { title, since } = clockOf();
  const across = numberScale([0, ...study.attempts.map((attempt) => since(attempt.ended))]);
  const up = nameScale(gpus);
  const lanes = lanesOfShares(namesOf);
  const laneCount = [...lanes.values()].reduce((most, lane) => Math.max(most, lane + 1), lanes.size ? 2 : 1);
  const row = Math.min(Math.max(22, 18 * laneCount), 640 / gpus.length);
  const colourOf = (id) => {
    if (id === selection.id || id === bestId) return lookOf(id).colour;
    return trials[id].state === "failed" ? "#868e96" : `hsl(${165 + ((id * 47) % 100)},48%,${38 + ((id * 7) % 16)}%)`;
  };
  section.append(element("p", `The best trial is orange, and failed ones are grey${lanes.size ? ". A thin bar is a trial that had a share of its GPU" : ""}`));
  new Plot(section, "GPUs by trial", 52 + row * gpus.length, (plot) => {
    plot.axes(across, up, title);
    for (const attempt of inLayers(study.attempts, ({ trial }) => trial)) {
      const { trial, began, ended } = attempt;
      const lane = (row * 0.8) / laneCount;
      const [height, shift] = lanes.has(attempt) ? [lane * 0.9, lane * (lanes.get(attempt) - (laneCount - 1) / 2)] : [row * 0.8, 0];
      for (const gpu of namesOf(attempt)) plot.bar(across.at(since(began)), across.at(since(ended)), up.at(gpu), height, colourOf(trial), trial, shift);
    }
  }, Math.min(Math.max(60, ...gpus.map((name) => 8 * name.length)), 200));
}

/** @param {HTMLElement} section */
function drawFamily(section) {
  if ((section.hidden = study.exploits.length === 0)) return;
  const stretches = [];
  const latest = trials.map(({ id }) => ({ trial: id, first: 0 }));
  for (const exploit of study.exploits) {
    stretches.push({ ...latest[exploit.trial], last: exploit.iteration });
    latest[exploit.trial] = { trial: exploit.trial, first: exploit.donor_iteration };
  }
  stretches.push(...latest.map((stretch) => ({ ...stretch, last: trials[stretch.trial].iterations })));

  const across = numberScale([0, ...stretches.map((stretch) => stretch.last)], { whole: true });
  const up = nameScale(trials.map(({ id }) => `trial ${id}`).reverse());
  const at = (iteration, trial) => [across.at(iteration), up.at(`trial ${trial}`)];
  const lean = 0.3; // Of an iteration, so that it shows which way a state was copied.
  const winning = study.best ? [at(study.best.iteration, bestId)] : [];
  let root = bestId;
  for (let exploit = exploitsByNumber.get(study.best_origin); exploit; exploit = exploitsByNumber.get(exploit.donor_origin)) {
    winning.push(at(exploit.donor_iteration + lean, exploit.trial), at(exploit.donor_iteration, exploit.donor));
    root = exploit.donor;
  }
  section.append(element("p", "A slanted line copies a donor's state to the dot. The winner's descent is orange"));
  new Plot(section, "Family tree", Math.min(Math.max(52 + 26 * trials.length, 220), 640), (plot) => {
    plot.axes(across, up, "iteration");
    const blue = { colour: "#4c7fd1", width: 2 };
    for (const { trial, first, last } of stretches)
      plot.line([at(first && first + lean, trial), at(Math.max(last, first && first + lean), trial)], blue, trial);
    for (const { trial, donor, donor_iteration: from } of study.exploits)
      plot.line([at(from, donor), at(from + lean, trial)], { colour: plot.soft, width: 1 });
    if (study.best) plot.line([...winning, at(0, root)], { colour: "#e8590c", width: 3.5 });
    for (const { trial, donor, donor_iteration: from, config } of study.exploits)
      plot.dot(...at(from + lean, trial), blue, trial, `trial ${trial} cloned trial ${donor} at iteration ${from}\n${config}`);
  });
}
