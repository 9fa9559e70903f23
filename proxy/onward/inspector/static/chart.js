// History, view and window over a session's calls, with a mark wherever Onward stepped in or something failed.

const FRAME = { height: 270, top: 16, right: 18, bottom: 28, left: 48 };
const FAR_WINDOW = 3; // times the largest history; drawn to scale, such a window would flatten the other lines
const FAR_HISTORY = 4; // times the largest view, likewise
const FEWEST_CALLS = 10; // that a zoom shows
const DRAG_PIXELS = 8; // less is a click
const MARKS = {
  compact: { label: "Compaction", shape: "M0-6.5 6.5 0 0 6.5-6.5 0Z" },
  prune: { label: "Prune or recall", shape: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0" },
  retry: { label: "Retry", shape: "M0-6 6 5H-6Z" },
  failure: { label: "Failure", shape: "M-4-4 4 4M4-4-4 4" },
};
const SERIES = { history: "History (from the agent)", view: "View (sent to the model)", window: "Context window" };

const markOf = (actions) =>
  actions.includes("compact") ? "compact" : actions.some((each) => /prune|clip|evict|recall/.test(each)) && "prune";

function marksOf(call) {
  const actions = call.action.split(",");
  const failed = call.failed || isTroubled(call) || call.summaries.some((summary) => summary.failed);
  return nodes([markOf(actions), actions.includes("retry") && "retry", failed && "failure"]);
}

const glyph = (mark) =>
  svg("svg", { class: "glyph", viewBox: "-8 -8 16 16", "aria-hidden": "true" },
    mark && svg("path", { class: `mark ${mark}`, d: MARKS[mark].shape }));

function legend() {
  return h("ul", { class: "legend" },
    Object.entries(SERIES).map(([name, label]) =>
      h("li", {}, svg("svg", { class: "swatch", viewBox: "0 0 20 8", "aria-hidden": "true" },
        svg("path", { class: `line ${name}`, d: "M0 4H20" })), label)),
    Object.entries(MARKS).map(([name, { label }]) => h("li", {}, glyph(name), label)));
}

function ticks(most, count, least = 0) {
  const rough = Math.max(1, (most - least) / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step)
    .filter((tick) => (tick || 1) >= least);
}

class Chart {
  /** `open` is given the call that the reader chose. */
  constructor(open) {
    this.calls = [];
    this.at = null; // the call being read; null follows the newest
    this.cursor = svg("line", { class: "cursor", y1: FRAME.top, y2: FRAME.height - FRAME.bottom });
    this.readout = h("p", { class: "readout" });
    this.keyed = null; // where the keyboard left the cursor
    this.range = null; // the first and last call of a zoom
    this.marked = [];
    this.band = svg("rect", { class: "band", y: FRAME.top, height: FRAME.height - FRAME.top - FRAME.bottom });
    const choose = () => this.calls.length && open(this.calls[this.index]);
    const button = (label, onclick) => h("button", { type: "button", onclick }, label);
    this.zooms = h("div", { class: "row zooms" }, button("Zoom in", () => this.zoomBy(0.5)),
      button("Zoom out", () => this.zoomBy(2)), button("All calls", () => this.zoomBy(Infinity)));
    this.plot = svg("svg", {
      class: "plot", height: FRAME.height, tabindex: 0, role: "slider", "aria-valuemin": 1,
      "aria-label": "Calls. Arrow keys move between them, and Enter opens a call. Drag, or press + and -, to zoom.",
      onpointermove: (event) => this.aim(event),
      onpointerleave: () => this.point(this.keyed),
      onpointerdown: (event) => (this.plot.setPointerCapture(event.pointerId), this.press(event)),
      onpointerup: (event) => this.release(event) && (this.aim(event), choose()),
      onpointercancel: () => this.endDrag(),
      onkeydown: (event) => (event.key === "Enter" ? choose() : this.step(event)),
    });
    this.node = h("div", {}, this.plot, h("div", { class: "under" }, this.readout, this.zooms));
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  get index() {
    return this.at ?? this.last;
  }

  get first() {
    return this.range?.[0] ?? 0;
  }

  get last() {
    return this.range?.[1] ?? this.calls.length - 1;
  }

  /** The call that the panel shows, or that made its checkpoint; else -1. */
  get chosen() {
    return this.calls.findIndex((call) => [call.checkpoint, `call:${call.ordinal}`].includes(this.selected));
  }

  show(calls, selected) {
    if (calls !== this.calls) this.range = this.at = this.keyed = null;
    Object.assign(this, { calls, selected });
    this.draw();
  }

  x(index) {
    return FRAME.left + (this.last > this.first ? (index - this.first) / (this.last - this.first) : 0.5) * this.span;
  }

  offset(event) {
    return event.clientX - this.plot.getBoundingClientRect().left;
  }

  indexAt(x) {
    const share = Math.max(0, Math.min(1, (x - FRAME.left) / this.span));
    return this.first + Math.round(share * (this.last - this.first));
  }

  /** Shows `count` calls around `middle`. */
  zoom(middle, count) {
    const shown = Math.max(FEWEST_CALLS, Math.round(count));
    const first = Math.max(0, Math.min(this.calls.length - shown, Math.round(middle - (shown - 1) / 2)));
    this.range = shown < this.calls.length ? [first, first + shown - 1] : null;
    this.draw();
  }

  zoomBy(factor) {
    const middle = [this.keyed, this.chosen].find((index) => index != null && index >= this.first && index <= this.last);
    this.zoom(middle ?? (this.first + this.last) / 2, factor * (this.last - this.first + 1));
  }

  press(event) {
    Object.assign(this, { pressed: this.offset(event), keyed: null });
  }

  /** Ends a drag by zooming. True if it was only a click. */
  release(event) {
    const [from, to] = [this.pressed, this.offset(event)];
    this.endDrag();
    if (from == null || Math.abs(to - from) < DRAG_PIXELS) return from != null;
    const [a, b] = [this.indexAt(from), this.indexAt(to)];
    this.at = null;
    this.zoom((a + b) / 2, Math.abs(b - a) + 1);
    return false;
  }

  endDrag() {
    this.pressed = null;
    filled(this.band, { width: 0 }, []);
  }

  /** Snaps to a marked call nearby, which in a long session is narrower than a pixel. */
  aim(event) {
    if (!this.calls.length) return;
    const x = this.offset(event);
    if (this.pressed != null) filled(this.band, { x: Math.min(x, this.pressed), width: Math.abs(x - this.pressed) },
      []);
    const distance = (index) => Math.abs(this.x(index) - x);
    const near = this.marked.filter((index) => distance(index) < 6).sort((a, b) => distance(a) - distance(b));
    this.point(near[0] ?? this.indexAt(x));
  }

  step(event) {
    const { index, marked } = this;
    const next = {
      ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: this.calls.length - 1,
      PageUp: marked.findLast((each) => each < index), PageDown: marked.find((each) => each > index),
    };
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (factor && !event.ctrlKey && !event.metaKey) return this.zoomBy(factor);
    if (!(event.key in next) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.point(next[event.key] ?? index);
    this.keyed = this.at;
    if (this.index < this.first || this.index > this.last) this.zoom(this.index, this.last - this.first + 1);
  }

  point(index) {
    if (!this.calls.length) return;
    this.at = index === null ? null : Math.max(0, Math.min(this.calls.length - 1, index));
    const x = this.x(this.index);
    const text = describeCall(this.calls[this.index]);
    this.readout.textContent = text;
    filled(this.cursor, { x1: x, x2: x, visibility: index === null ? "hidden" : "visible" }, []);
    const spoken = { "aria-valuemax": this.calls.length, "aria-valuenow": this.index + 1, "aria-valuetext": text };
    filled(this.plot, spoken, []);
  }

  draw() {
    const { calls, first, last } = this;
    const width = this.node.clientWidth;
    this.zooms.hidden = calls.length <= FEWEST_CALLS;
    if (!calls.length) {
      this.readout.textContent = "No call has ended yet.";
      this.plot.replaceChildren();
    }
    if (!calls.length || !width) return;
    const shown = calls.slice(first, last + 1);
    const isShown = (index) => index >= first && index <= last;
    this.span = width - FRAME.left - FRAME.right;
    this.marked = [...calls.keys()].filter((index) => marksOf(calls[index]).length);
    const floor = FRAME.height - FRAME.bottom;
    const highest = (field) => shown.reduce((most, call) => Math.max(most, call[field]), 1);
    const isHistoryFar = highest("history_tokens") > FAR_HISTORY * highest("view_tokens");
    const used = isHistoryFar ? 1.6 * highest("view_tokens") : Math.max(highest("history_tokens"), highest("view_tokens"));
    const isWindowFar = highest("window") > FAR_WINDOW * used;
    const most = isWindowFar ? 1.2 * used : 1.04 * Math.max(used, highest("window"));
    const y = (tokens) => (floor - Math.min(1, tokens / most) * (floor - FRAME.top)).toFixed(1);
    const points = (field) =>
      shown.flatMap((call, index) => (call[field] ? `${this.x(first + index).toFixed(1)} ${y(call[field])}` : []));
    const isAbove = (field, index) => shown[index]?.[field] > most && !(shown[index - 1]?.[field] <= most);
    const strokes = (field) => shown.flatMap((call, index) => call[field]
      ? `${isAbove(field, index) ? "M" : "L"}${this.x(first + index).toFixed(1)} ${y(call[field])}` : []);
    const line = (name, field) => points(field).length > 0 &&
      svg("path", { class: `line ${name}`, d: `M${strokes(field).join("").slice(1)}${shown.length > 1 ? "" : "h0"}` });
    const above = nodes([
      isHistoryFar && highest("history_tokens") > most && `history up to ${brief(highest("history_tokens"))}`,
      isWindowFar && `the window, at ${brief(highest("window"))}`,
    ]);
    const area = (name, field) => points(field).length > 1 &&
      svg("path", { class: `area ${name}`, d: `M${points(field).join("L")}V${floor}H${this.x(first)}Z` });
    const { chosen } = this;

    this.plot.replaceChildren(...nodes([
      ticks(most, 5).map((tokens) => [
        svg("line", { class: "grid", x1: FRAME.left, x2: width - FRAME.right, y1: y(tokens), y2: y(tokens) }),
        svg("text", { x: FRAME.left - 8, y: y(tokens), dy: "0.32em", "text-anchor": "end" }, brief(tokens)),
      ]),
      [...new Set(ticks(last + 1, width / 110, first + 1).map((number) => number || 1))].map((number) =>
        svg("text", { x: this.x(number - 1), y: floor + 19, "text-anchor": "middle" },
          number === 1 ? "call 1" : exact(number))),
      area("history", "history_tokens"), area("view", "view_tokens"),
      above.length > 0 && svg("text", { x: FRAME.left, y: FRAME.top - 4 }, `↑ Off scale: ${above.join(", and ")}`),
      !isWindowFar && line("window", "window"),
      line("history", "history_tokens"), line("view", "view_tokens"),
      svg("circle", { class: "newest", cx: this.x(last), cy: y(calls[last].view_tokens), r: 3.5 }),
      this.cursor, this.band,
      isShown(chosen) &&
        svg("circle", { class: "chosen", cx: this.x(chosen), cy: y(calls[chosen].view_tokens), r: 11 }),
      this.marked.filter(isShown).map((index) => marksOf(calls[index]).map((mark, level) =>
        svg("path", {
          class: `mark ${mark}`, d: MARKS[mark].shape,
          transform: `translate(${this.x(index)} ${y(calls[index].view_tokens) - 16 * level})`,
        }))),
    ]));
    this.point(this.at);
  }
}
