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

/** Replaces what `parent` holds if it has changed, keeping the focus and a list's scroll position. */
function redraw(parent, ...children) {
  const next = nodes(children);
  const present = parent.childNodes;
  if (next.length === present.length && next.every((node, index) => present[index].isEqualNode(node))) return;
  const scrolled = () => parent.querySelector(".scrolls, .links");
  const top = scrolled()?.scrollTop;
  keepingFocus(parent, () => parent.replaceChildren(...next));
  if (top) scrolled()?.scrollTo(0, top);
}

/** If `change` takes the focus away, it goes to the element with the same id, or else to that in the same place. */
function keepingFocus(parent, change) {
  const focusable = () => [...parent.querySelectorAll("a, button, input, summary, [tabindex]")];
  const focused = document.activeElement;
  const place = focusable().indexOf(focused);
  change();
  if (place < 0 || document.activeElement === focused) return;
  (document.getElementById(focused.id) ?? focusable()[place] ?? focusable().at(-1))?.focus({ preventScroll: true });
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const exact = formatter({ maximumFractionDigits: 0 });
const percent = formatter({ style: "percent" });
const compactly = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const brief = (number) => compactly(number).replace("K", "k");
const counted = (count, one, many = `${one}s`) => `${exact(count)} ${count === 1 ? one : many}`;
const clock = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
const shortClock = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  const unit = [[86400, "d"], [3600, "h"], [60, "min"]].find(([length]) => age >= length);
  return unit ? `${Math.floor(age / unit[0])} ${unit[1]} ago` : "just now";
}

/** A bar that is `share` full. The policy forbids style attributes, so its width is drawn. */
function meter(share) {
  const width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return svg("svg", { class: "meter", "aria-hidden": "true" }, svg("rect", { width, height: "100%" }));
}

function badges(session) {
  const badge = (kind, text, title) => h("span", { class: `badge ${kind}`, title }, text);
  const { failing, failed_calls: failed, unfinished_calls: unfinished } = session;
  return [
    failing && badge("bad", `failing: ${session.explanation}`, "Its last call failed."),
    !failing && failed > 0 && badge("bad", counted(failed, "failure")),
    unfinished > 0 && badge("", `${exact(unfinished)} unfinished`, "Calls that have begun and not ended."),
    ["relay", "off"].includes(session.action) && badge("", "relayed", "Onward forwards these calls unchanged."),
    session.compacting && badge("busy", "compacting", "A summary is being written."),
    session.compact_requested && badge("", "compacts on its next call"),
    !session.compact_requested && session.warning === TOO_SHORT &&
      badge("", "too little to compact", "A compaction was requested, but would not have made the view smaller."),
    session.pause && badge("bad", "summaries paused", session.pause),
    session.summary_failure && !session.pause && badge("bad", "summaries failing", session.summary_failure),
    session.shadow && badge("", "shadow", "Calls went upstream unchanged. This is what Onward would have done."),
  ];
}

const sessionLink = (id, part, conversation) =>
  `#/sessions/${id}${part ? `/${encodeURIComponent(part)}` : ""}` +
  (conversation == null ? "" : `?conversation=${encodeURIComponent(conversation)}`);
