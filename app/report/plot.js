// Scales and a canvas, which stays quick where thousands of SVG elements would not.

/** @typedef {{at: (value: any) => number, ticks: [any, string][]}} Scale `at` gives 0 to 1, or NaN. */

/** @param {number[]} values @returns {Scale} */
function numberScale(values, { log = false, whole = false } = {}) {
  const forward = (value) => (typeof value !== "number" ? NaN : log ? Math.log10(value) : value);
  let [low, high] = [Infinity, -Infinity];
  for (const place of values.map(forward).filter(Number.isFinite)) [low, high] = [Math.min(low, place), Math.max(high, place)];
  if (low > high) [low, high] = [0, 1];
  const margin = (high - low) * 0.04 || Math.abs(low) * 0.1 || 0.5;
  [low, high] = [low - margin, high + margin];

  const decades = log && high - low > 1.5;
  const [first, last] = log && !decades ? [10 ** low, 10 ** high] : [low, high];
  const unit = 10 ** Math.floor(Math.log10((last - first) / 6));
  const step = Math.max(unit * ([1, 2, 5].find((times) => (last - first) / (unit * times) <= 6) ?? 10), decades || whole ? 1 : 0);
  const ticks = Array.from({ length: 8 }, (_, i) => (Math.ceil(first / step) + i) * step)
    .filter((tick) => tick <= last)
    .map((tick) => (decades ? 10 ** tick : tick));
  return { at: (value) => (forward(value) - low) / (high - low), ticks: ticks.map((tick) => [tick, show(tick)]) };
}

/** @param {unknown[]} values In the order wanted. @returns {Scale} */
function nameScale(values) {
  const names = new Map([...new Set(values.map(show))].map((name, place) => [name, place]));
  const every = Math.ceil(names.size / 16);
  return {
    at: (value) => (names.get(show(value)) + 0.5) / names.size,
    ticks: [...names.keys()].filter((_, place) => place % every === 0).map((name) => [name, name || "none"]),
  };
}

/** @param {{values: unknown[], log: boolean}} parameter @returns {Scale} */
function scaleOf({ values, log }) {
  const given = values.filter((value) => value !== null);
  if (given.some((value) => typeof value !== "number")) return nameScale(given.toSorted());
  return numberScale(given, { log: log && given.every((value) => value > 0), whole: given.every(Number.isInteger) });
}

/** A chart that `paint` draws, again after a resize or a selection. Places are fractions of its frame. */
class Plot {
  /** @param {HTMLElement} parent @param {string} label @param {number} height @param {(plot: Plot) => void} paint @param {number} labelRoom */
  constructor(parent, label, height, paint, labelRoom = 60) {
    Object.assign(this, { height, paint, labelRoom, canvas: parent.appendChild(element("canvas")) });
    Object.assign(this.canvas, { role: "img", ariaLabel: label });
    this.canvas.style.height = `${height}px`;
    this.canvas.onmousemove = (event) => this.hover(event);
    this.canvas.onmouseleave = () => (document.getElementById("tip").hidden = true);
    this.canvas.onclick = (event) => selection.toggle(this.markNear(event)?.id);
    selection.listeners.push(() => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
  }

  redraw() {
    const width = this.canvas.clientWidth;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: this.height * devicePixelRatio });
    this.pen = this.canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(this.pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
    this.frame = { left: this.labelRoom + 6, top: 10, width: width - this.labelRoom - 20, height: this.height - 52 };
    this.marks = [];
    const style = getComputedStyle(this.canvas);
    [this.soft, this.faint, this.card] = ["--soft", "--line", "--card"].map((name) => style.getPropertyValue(name));
    this.paint(this);
  }

  x(place) { return this.frame.left + place * this.frame.width; }
  y(place) { return this.frame.top + (1 - place) * this.frame.height; }

  /** Takes pixels, and cuts the text to `room`. */
  text(text, x, y, align, room, colour = this.soft) {
    let shown = text.slice(0, 80);
    while (shown.length > 2 && this.pen.measureText(shown).width > room) shown = `${shown.slice(0, -2)}\u2026`;
    Object.assign(this.pen, { fillStyle: colour, textAlign: align });
    this.pen.fillText(shown, x, y);
  }

  /** Text beside a point, on a patch that keeps it legible over lines. */
  label(text, x, y, toTheRight) {
    const width = Math.min(this.pen.measureText(text).width, 60);
    this.pen.fillStyle = this.card;
    this.pen.fillRect(toTheRight ? x + 3 : x - width - 7, y - 7, width + 4, 14);
    this.text(text, toTheRight ? x + 5 : x - 5, y, toTheRight ? "left" : "right", 60);
  }

  /** @param {Scale} across @param {Scale} up @param {string} title */
  axes(across, up, title) {
    const grid = { colour: this.faint, width: 1 };
    for (const [value, name] of up.ticks) {
      this.line([[0, up.at(value)], [1, up.at(value)]], grid);
      this.text(name, this.x(0) - 6, this.y(up.at(value)), "right", this.labelRoom);
    }
    for (const [value, name] of across.ticks) {
      this.line([[across.at(value), 0], [across.at(value), 1]], grid);
      this.text(name, this.x(across.at(value)), this.y(0) + 12, "center", this.frame.width / across.ticks.length + 8);
    }
    this.text(title, this.x(0.5), this.y(0) + 31, "center", this.frame.width);
  }

  /** A point that is not finite leaves a gap. With an `id`, the points answer to the mouse. */
  line(points, { colour, width }, id, note) {
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width });
    this.pen.beginPath();
    let joined = false;
    for (const [across, up] of points) {
      const [x, y] = [this.x(across), this.y(up)];
      const finite = Number.isFinite(x + y);
      if (finite) this.pen[joined ? "lineTo" : "moveTo"](x, y);
      if (finite && id !== undefined) this.marks.push({ x, y, id, note });
      joined = finite;
    }
    this.pen.stroke();
  }

  dot(across, up, { colour, width }, id, note) {
    const [x, y] = [this.x(across), this.y(up)];
    if (!Number.isFinite(x + y)) return;
    this.pen.fillStyle = colour;
    this.pen.beginPath();
    this.pen.arc(x, y, 1.2 + 1.4 * width, 0, 2 * Math.PI);
    this.pen.fill();
    this.marks.push({ x, y, id, note });
  }

  bar(first, last, up, height, colour, id, shift = 0) {
    const [x, y, width] = [this.x(first), this.y(up) + shift, Math.max(this.x(last) - this.x(first) - 1, 1)];
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y - height / 2, width, height);
    if (width > 8 + 7 * String(id).length && height > 11) this.text(String(id), x + width / 2, y, "center", width, "#fff");
    this.marks.push({ x: x + width / 2, y, reach: width / 2, id });
  }

  markNear({ offsetX, offsetY }) {
    let [nearest, least] = [undefined, 12];
    for (const mark of this.marks) {
      const distance = Math.hypot(Math.max(Math.abs(mark.x - offsetX) - (mark.reach ?? 0), 0), mark.y - offsetY);
      if (distance <= least) [nearest, least] = [mark, distance];
    }
    return nearest;
  }

  hover(event) {
    const [mark, tip] = [this.markNear(event), document.getElementById("tip")];
    tip.hidden = !mark;
    if (!mark) return;
    tip.textContent = mark.note ?? describe(mark.id);
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  }
}
