// History, view and window over a session's calls, with a mark wherever Onward stepped in or something failed.

const FRAME = { height: 270, top: 16, right: 18, bottom: 28, left: 48 };
const FAR_WINDOW = 6; // times the largest history; drawn to scale, such a window would flatten the other lines
const MARKS = {
  compact: { label: "Compaction", shape: "M0-6.5 6.5 0 0 6.5-6.5 0Z" },
  prune: { label: "Prune", shape: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0" },
  retry: { label: "Retry", shape: "M0-6 6 5H-6Z" },
  failure: { label: "Failure", shape: "M-4-4 4 4M4-4-4 4" },
};
const SERIES = { history: "History", view: "View", window: "Window" };

const hasFailed = (event) => !["ok", "disconnected", "cancelled"].includes(event.outcome);
const markOf = (actions) =>
  actions.includes("compact") ? "compact" : actions.some((each) => /prune|clip|evict/.test(each)) && "prune";

function marksOf(call) {
  const actions = call.action.split(",");
  const failed = hasFailed(call) || call.warning || call.summaries.some(hasFailed);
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

function ticks(most, count) {
  const rough = Math.max(1, most / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}

function describeCall(call, index) {
  const notes = call.summaries.map((summary) =>
    summary.outcome === "ok" ? `summary took ${summary.seconds.toFixed(1)} s` : `summary: ${summary.outcome}`);
  return nodes([
    `Call ${exact(index + 1)}`,
    `history ${exact(call.history_tokens)}`,
    `view ${exact(call.view_tokens)}`,
    call.action.replaceAll(",", ", "),
    call.outcome !== "ok" && `${call.outcome} ${call.status || ""}`.trim(),
    call.warning && `warning: ${call.warning}`,
    `${exact(call.added_seconds * 1000)} ms added`,
    notes,
  ]).join(" · ");
}

class Chart {
  /** `open` is given the id of a checkpoint that the reader chose. */
  constructor(open) {
    this.calls = [];
    this.at = null; // the call being read; null follows the newest
    this.cursor = svg("line", { class: "cursor", y1: FRAME.top, y2: FRAME.height - FRAME.bottom });
    this.readout = h("p", { class: "readout" });
    const choose = () => this.calls[this.index]?.checkpoint && open(this.calls[this.index].checkpoint);
    this.plot = svg("svg", {
      class: "plot", height: FRAME.height, tabindex: 0, role: "slider", "aria-valuemin": 1,
      "aria-label": "Calls. Arrow keys move between them, and Enter opens a call's checkpoint.",
      onpointermove: (event) => this.aim(event),
      onpointerleave: () => this.point(null),
      onclick: (event) => (this.aim(event), choose()),
      onkeydown: (event) => (event.key === "Enter" ? choose() : this.step(event)),
    });
    this.node = h("div", {}, this.plot, this.readout);
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  get index() {
    return this.at ?? this.calls.length - 1;
  }

  show(calls, selected) {
    Object.assign(this, { calls, selected });
    this.draw();
  }

  x(index) {
    return FRAME.left + (this.calls.length > 1 ? index / (this.calls.length - 1) : 0.5) * this.span;
  }

  /** Snaps to a marked call nearby, which in a long session is narrower than a pixel. */
  aim(event) {
    const x = event.clientX - this.plot.getBoundingClientRect().left;
    const distance = (index) => Math.abs(this.x(index) - x);
    const near = this.marked.filter((index) => distance(index) < 6).sort((a, b) => distance(a) - distance(b));
    this.point(near[0] ?? Math.round(((x - FRAME.left) / this.span) * (this.calls.length - 1)));
  }

  step(event) {
    const { index, marked } = this;
    const next = {
      ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: this.calls.length - 1,
      PageUp: marked.findLast((each) => each < index), PageDown: marked.find((each) => each > index),
    };
    if (!(event.key in next) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.point(next[event.key] ?? index);
  }

  point(index) {
    this.at = index === null ? null : Math.max(0, Math.min(this.calls.length - 1, index));
    const x = this.x(this.index);
    const text = describeCall(this.calls[this.index], this.index);
    this.readout.textContent = text;
    filled(this.cursor, { x1: x, x2: x, visibility: index === null ? "hidden" : "visible" }, []);
    const spoken = { "aria-valuemax": this.calls.length, "aria-valuenow": this.index + 1, "aria-valuetext": text };
    filled(this.plot, spoken, []);
  }

  draw() {
    const { calls } = this;
    const width = this.node.clientWidth;
    if (!calls.length || !width) return;
    this.span = width - FRAME.left - FRAME.right;
    this.marked = [...calls.keys()].filter((index) => marksOf(calls[index]).length);
    const floor = FRAME.height - FRAME.bottom;
    const highest = (field) => calls.reduce((most, call) => Math.max(most, call[field]), 1);
    const used = Math.max(highest("history_tokens"), highest("view_tokens"));
    const isWindowFar = highest("window") > FAR_WINDOW * used;
    const most = isWindowFar ? 1.2 * used : 1.04 * Math.max(used, highest("window"));
    const y = (tokens) => (floor - (tokens / most) * (floor - FRAME.top)).toFixed(1);
    const points = (field) =>
      calls.flatMap((call, index) => (call[field] ? `${this.x(index).toFixed(1)} ${y(call[field])}` : []));
    const line = (name, field) => points(field).length > 0 &&
      svg("path", { class: `line ${name}`, d: `M${points(field).join("L")}h0` });
    const area = (name, field) => points(field).length > 1 &&
      svg("path", { class: `area ${name}`, d: `M${points(field).join("L")}V${floor}H${this.x(0)}Z` });
    const chosen = calls.findIndex((call) => call.checkpoint === this.selected);

    this.plot.replaceChildren(...nodes([
      ticks(most, 5).map((tokens) => [
        svg("line", { class: "grid", x1: FRAME.left, x2: width - FRAME.right, y1: y(tokens), y2: y(tokens) }),
        svg("text", { x: FRAME.left - 8, y: y(tokens), dy: "0.32em", "text-anchor": "end" }, brief(tokens)),
      ]),
      [...new Set(ticks(calls.length, width / 110).map((number) => number || 1))].map((number) =>
        svg("text", { x: this.x(number - 1), y: floor + 19, "text-anchor": "middle" },
          number === 1 ? "call 1" : exact(number))),
      area("history", "history_tokens"), area("view", "view_tokens"),
      isWindowFar
        ? svg("text", { x: FRAME.left, y: FRAME.top - 4 }, `↑ The window is far above, at ${brief(highest("window"))}`)
        : line("window", "window"),
      line("history", "history_tokens"), line("view", "view_tokens"),
      svg("circle", { class: "newest", cx: this.x(calls.length - 1), cy: y(calls.at(-1).view_tokens), r: 3.5 }),
      this.cursor,
      chosen >= 0 && svg("circle", { class: "chosen", cx: this.x(chosen), cy: y(calls[chosen].view_tokens), r: 11 }),
      this.marked.map((index) => marksOf(calls[index]).map((mark, level) =>
        svg("path", {
          class: `mark ${mark}`, d: MARKS[mark].shape,
          transform: `translate(${this.x(index)} ${y(calls[index].view_tokens) - 16 * level})`,
        }))),
    ]));
    this.point(this.at);
  }
}
