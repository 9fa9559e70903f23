// Building elements and wording figures. Strings only ever become text nodes or attribute values.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...nodes(children));
  return node;
}

const nodes = (children) => children.flat(Infinity).filter((child) => child);
const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces what `parent` holds if it has changed, keeping the focus on the element with the same id. */
function redraw(parent, ...children) {
  const next = nodes(children);
  const present = parent.childNodes;
  if (next.length === present.length && next.every((node, index) => present[index].isEqualNode(node))) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...next);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const exact = formatter({ maximumFractionDigits: 0 });
const percent = formatter({ style: "percent" });
const compactly = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const brief = (number) => compactly(number).replace("K", "k");
const counted = (count, one, many = `${one}s`) => `${exact(count)} ${count === 1 ? one : many}`;
const clock = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  const unit = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([length]) => age >= length);
  return unit ? `${counted(Math.floor(age / unit[0]), unit[1])} ago` : "just now";
}

/** A bar that is `share` full. The policy forbids style attributes, so its width is drawn. */
function meter(share) {
  const width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return svg("svg", { class: "meter", "aria-hidden": "true" }, svg("rect", { width, height: "100%" }));
}

function badges(session) {
  const badge = (kind, text, title) => h("span", { class: `badge ${kind}`, title }, text);
  return [
    session.compacting && badge("busy", "compacting", "A summary is being written."),
    session.compact_requested && badge("", "compacts on its next call"),
    session.suppressed && badge("bad", `summaries paused: ${session.suppressed}`, "Handoffs go on without one."),
    session.shadow && badge("", "shadow", "Calls went upstream unchanged. This is what Onward would have done."),
  ];
}

const sessionLink = (id, checkpoint) => `#/sessions/${id}${checkpoint ? `/${encodeURIComponent(checkpoint)}` : ""}`;
