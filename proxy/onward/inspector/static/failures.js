// What went wrong in a session, and the calls that have not ended.

const MOST_FAILURES = 100;
const WARNINGS = {
  store: "the store failed, so its view was not kept",
  "no-room": "the system prompt and tools exceed the window",
  "small-window": "the window leaves too little room beside the system prompt and tools",
  "client-compacted": "the client compacted its history itself",
  "token-changed": "the session came back with another credential; see the setting scope",
  unprotected: "it was only relayed, so nothing kept it inside the window",
  "unknown-items": "it refers to stored items that Onward has not seen, and so cannot quote or search",
  "focus-ignored": "its focus was not used, since no client named the session",
  truncated: "the upstream cut the prompt",
  internal: "a bug in Onward; the request went unchanged",
};
const TOO_SHORT = "too-short"; // a warning that is no failure
const TOO_SHORT_TEXT = "there was too little to compact, so no compaction was made";
const isTroubled = (call) => Boolean(call.warning) && call.warning !== TOO_SHORT;
const INSTEAD = {
  original: "the client's own request", handoff: "a handoff alone", unsigned: "it without signed reasoning",
  attachment: "it with a note in place of an attachment",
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
    h("h2", {}, entries.length || session.pause ? "What went wrong" : "Under way"),
    session.pause && h("p", { class: "bad" }, session.pause, " ",
      session.paused_by && h("a", { href: sessionLink(session.paused_by) }, "Open that session")),
    h("ol", { class: "scrolls", tabindex: 0 }, [...unfinished, ...entries.slice(0, MOST_FAILURES)].map(line)),
    entries.length > MOST_FAILURES &&
      h("p", { class: "quiet" }, `And ${exact(entries.length - MOST_FAILURES)} earlier.`),
  ];
}
