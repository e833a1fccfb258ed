// The study, and what every part of the page needs of it. Its text reaches the page only through
// textContent and fillText.

const study = JSON.parse(document.getElementById("study").textContent);
const trials = study.trials;
const bestId = study.best?.id;
const exploitsByNumber = new Map(study.exploits.map((exploit) => [exploit.number, exploit]));
const sign = study.mode === "min" ? 1 : -1;

const front = new Set(study.front);

/** Those that have a score, the best first. Those that miss a constraint come last. */
const ranked = trials
  .filter((trial) => trial.score !== null && trial.state !== "failed")
  .sort((one, other) => (one.feasible === false) - (other.feasible === false) || sign * (one.score - other.score) || one.id - other.id);
const places = new Map(ranked.map((trial, place) => [trial.id, place]));

/** The trial that was last clicked, which every chart and the table pick out. */
const selection = {
  id: undefined,
  listeners: [],
  /** @param {number | undefined} id */
  toggle(id) {
    this.id = this.id === id ? undefined : id;
    this.listeners.forEach((listener) => listener());
  },
};

/** @param {string} tag @param {...(Node | string)} children @returns {HTMLElement} */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {unknown} value @returns {string} */
function show(value) {
  if (value === null || value === undefined) return "";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
  const rounded = Number(value.toPrecision(4));
  return Math.abs(value) < 1e-4 || Math.abs(value) >= 1e6 ? rounded.toExponential() : String(rounded);
}

/** @param {object} config @returns {[string, unknown][]} Its values, by dotted name. */
function flattened(config, prefix = "") {
  return Object.entries(config).flatMap(([name, value]) =>
    value?.constructor === Object ? flattened(value, `${prefix}${name}.`) : [[prefix + name, value]]);
}

/** @param {number} id @returns {string} */
function describe(id) {
  const { state, score, node } = trials[id];
  const values = study.parameters.map(({ name, values }) => `${name} = ${show(values[id])}`);
  const scores = Object.entries({ ...trials[id].values, [study.metric]: score }).map(([name, value]) => `${name} ${show(value)}`);
  return [`trial ${id}, ${state}${node ? ` on ${node}` : ""}`, ...scores, ...values.slice(0, 16)].join("\n");
}

/** @param {number} id @returns {number} Trials are drawn in this order, so the best lie on top. */
function layerOf(id) {
  return id === selection.id ? 1 : -(places.get(id) ?? trials.length);
}

/** @param {number} id @returns {{colour: string, width: number}} The stronger the blue, the better. */
function lookOf(id) {
  if (id === selection.id) return { colour: "#c2255c", width: 3 };
  if (id === bestId) return { colour: "#e8590c", width: 2.5 };
  if (front.has(id)) return { colour: "#2b8a3e", width: 2 };
  if (!places.has(id) || trials[id].feasible === false) return { colour: "rgba(140,146,158,0.5)", width: 1 };
  const merit = 1 - places.get(id) / ranked.length;
  const opacity = ranked.length > 200 ? 0.12 + 0.6 * merit ** 4 : 0.45 + 0.5 * merit;
  return { colour: `hsla(${190 + 32 * merit},72%,${62 - 18 * merit}%,${opacity})`, width: ranked.length > 30 ? 1 : 1.6 };
}
