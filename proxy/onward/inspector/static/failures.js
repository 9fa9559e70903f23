// What went wrong in a session, and the calls that have not ended.

const MOST_FAILURES = 100;
const WARNINGS = {
  store: "the store failed, so this call's view was not saved",
  "no-room": "the system prompt and tools exceed the window",
  "small-window": "the window leaves too little space after the system prompt and tools",
  "client-compacted": "the client compacted its history itself",
  "token-changed": "the session continued with a different credential; see the scope setting",
  unprotected: "the call was only relayed, so Onward could not keep it inside the window",
  "unknown-items": "the call refers to stored items that Onward has not seen, and so cannot quote or search",
  "focus-ignored": "the focus was ignored, because the client did not name the session",
  truncated: "the provider truncated the prompt",
  internal: "a bug in Onward; the request was sent unchanged",
};
const TOO_SHORT = "too-short"; // a warning that is no failure
const TOO_SHORT_TEXT = "there was too little to compact, so no compaction was made";
const isTroubled = (call) => Boolean(call.warning) && call.warning !== TOO_SHORT;
const INSTEAD = {
  original: "the client's own request", handoff: "a handoff alone", unsigned: "the view without signed reasoning",
  attachment: "the view with a note in place of an attachment",
};

function nameOf(call) {
  if (!call) return "a call that has not ended";
  return `call ${exact(call.ordinal)}${call.role && call.role !== "main" ? ` (${call.role})` : ""}`;
}

function failuresOf(session, calls) {
  const entry = ({ at, message }, what) => ({ at, message, what });
  const all = calls.all;
  const entries = [
    ...all.filter((call) => call.failed).map((call) => entry(call, `${nameOf(call)}: ${outcomeOf(call)}`)),
    ...all.filter((call) => isTroubled(call) && !call.unmanaged)
      .map((call) => entry({ at: call.at }, `${nameOf(call)}: ${WARNINGS[call.warning] ?? call.warning}`)),
    ...all.filter((call) => call.fallback).map((call) =>
      entry({ at: call.at }, `${nameOf(call)}: the view was refused; the provider got ${INSTEAD[call.fallback]}`)),
    ...calls.summaries.filter((summary) => summary.failed)
      .map((summary) => entry(summary, `summary for ${nameOf(summary.call)}: ${outcomeOf(summary)}`)),
    ...session.unfinished.filter((call) => call.failed)
      .map((call) => entry({ at: call.at }, `a call was cut off: ${call.explanation}`)),
    ...[...Map.groupBy(all.filter((call) => call.unmanaged), (call) => call.unmanaged)].map(([name, [first]]) =>
      entry({ at: first.at }, `calls to ${name} are only relayed, so nothing keeps them inside the window`)),
  ].sort((a, b) => b.at - a.at);
  const unfinished = session.unfinished.filter((call) => !call.failed)
    .map((call) => entry({ at: call.at }, "a call began, and has not ended"));
  if (!entries.length && !unfinished.length && !session.pause) return [];
  const line = ({ at, what, message }) =>
    h("li", {}, h("time", { class: "quiet" }, clock(at)), " ", h("b", {}, what), message && h("pre", {}, message));
  return [
    h("h2", {}, entries.length || session.pause ? "What went wrong" : "In progress"),
    session.pause && h("p", { class: "bad" }, session.pause, " ",
      session.paused_by && h("a", { href: sessionLink(session.paused_by) }, "Open that session")),
    h("ol", { class: "scrolls", tabindex: 0 }, [...unfinished, ...entries.slice(0, MOST_FAILURES)].map(line)),
    entries.length > MOST_FAILURES &&
      h("p", { class: "quiet" }, `And ${exact(entries.length - MOST_FAILURES)} earlier.`),
  ];
}
