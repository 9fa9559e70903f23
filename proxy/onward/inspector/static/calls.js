// A session's calls, read from its events and sorted into conversations.

const ROLES = { main: "Conversation", "sub-agent": "Sub-agent", side: "Side call", relayed: "Relayed calls" };
const DONE = {
  pass: "sent unchanged", reuse: "shortened as before",
  relay: "only relayed", off: "only relayed",
};

class Calls {
  constructor(session) {
    this.session = session;
    this.cursor = 0;
    this.byConversation = new Map();
    this.makers = new Map(); // by checkpoint, its first call
    this.summaries = [];
  }

  of(conversation) {
    return this.byConversation.get(conversation) ?? [];
  }

  get all() {
    return [...this.byConversation.values()].flat();
  }

  /** Calls that were stored before conversations were told apart count as those of `main`. */
  async catchUp(main) {
    for (let more = true; more; ) {
      const page = await get(`sessions/${this.session}/events?limit=1000&cursor=${this.cursor}`);
      for (const event of page.events) {
        this.cursor = event.number;
        if (event.kind === "summary") this.summaries.push(event);
        if (event.kind === "call") this.add(event, event.role ? event.conversation : main);
      }
      more = page.next !== null;
    }
    this.matchSummaries();
  }

  add(event, conversation) {
    const calls = this.of(conversation);
    const call = { ...event, conversation, ordinal: calls.length + 1, summaries: [] };
    calls.push(call);
    this.byConversation.set(conversation, calls);
    if (!this.makers.has(call.checkpoint)) this.makers.set(call.checkpoint, call);
  }

  /** A summary belongs to the call that began it, which may end before or after it. */
  matchSummaries() {
    const all = this.all.sort((a, b) => a.at - b.at);
    for (const call of all) call.summaries = [];
    for (const summary of this.summaries) {
      const began = summary.at - summary.seconds + 0.001; // `seconds` is rounded
      const isIts = (call) => call.at <= began && (!summary.conversation || call.conversation === summary.conversation);
      summary.call = all.findLast(isIts);
      summary.call?.summaries.push(summary);
    }
  }
}

function outcomeOf(event) {
  if (event.unanswered) return `no answer in ${event.seconds.toFixed(1)} s, and the client gave up`;
  if (event.outcome === "disconnected") return "the client hung up";
  if (event.outcome === "unneeded") return "there was too little to summarise";
  const isOwnVerdict = ["incomplete", "malformed"].includes(event.outcome);
  const status = event.status === 200 && !isOwnVerdict ? "after the reply began" : event.status || "";
  const isRefused = status && !(event.kind === "summary" && event.status === 200);
  const cause = event.kind === "summary" && event.cause; // a call's is that of a pause in summaries
  return `${cause || event.explanation || event.outcome}${isRefused ? ` (${status})` : ""}`;
}

function describeCall(call) {
  const summaries = call.summaries.map((summary) =>
    summary.outcome === "ok" ? `summary took ${summary.seconds.toFixed(1)} s` : `summary: ${outcomeOf(summary)}`);
  return nodes([
    `Call ${exact(call.ordinal)}`,
    clock(call.at),
    call.history_tokens && `history ${exact(call.history_tokens)} · view ${exact(call.view_tokens)}`,
    call.prompt_tokens && `billed ${exact(call.prompt_tokens)} in (${exact(call.cached_tokens)} cached)`,
    call.shadow && "sent unchanged (shadow mode)",
    call.restored && "sent with the user's earlier messages restored",
    !((call.shadow || call.restored) && call.action === "pass") &&
      call.action.split(",").map((each) => DONE[each] ?? each).join(", "),
    call.outcome !== "ok" && outcomeOf(call),
    isTroubled(call) && `warning: ${WARNINGS[call.warning] ?? call.warning}`,
    call.warning === TOO_SHORT && TOO_SHORT_TEXT,
    `${exact(call.added_seconds * 1000)} ms added`,
    summaries,
  ]).join(" · ");
}
