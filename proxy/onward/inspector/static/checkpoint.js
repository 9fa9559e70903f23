// One checkpoint: why it was made, and its handoff part by part.

const ACTIONS = {
  compact: "Compaction", prune: "Prune", clip: "Clip", evict: "Image eviction", recall: "Recall",
  unsign: "Signatures removed",
};
const TRIGGERS = {
  threshold: "The conversation was nearing its token limit.",
  large_result: "The newest step did not fit by itself.",
  model_switch: "The session moved to another model or credential.",
  context_error: "The provider refused the prompt as too long.",
  payload: "The request was over the limit on bytes or images.",
  manual: "A compaction was requested.",
  late_summary: "A summary arrived after the handoff that needed it.",
  user_message: "The user or the model referred to text that had left the view.",
  refusal: "The provider rejected the previous view.",
  saving: "Onward expected this to lower the bill.",
};
const PARTS = {
  opening: "Opening", standing: "Standing instructions", earlier: "Said and done before",
  request: "Current request", asides: "Said and done since the request", summary: "Summary", remarks: "Latest remarks",
  supplied: "State from the client", snapshot: "Snapshot", names: "Names", recalled: "Recalled passages",
  memory: "Memory", latest: "Latest results", closing: "How to carry on", evicted: "Images left out",
  referred: "What the request answers", left_out: "Left out", unread: "Results that no summary covers",
  files: "Excerpts of files", caveats: "How quotations differ from the originals",
};

const titleOf = ({ actions }) => ACTIONS[Object.keys(ACTIONS).find((name) => actions.includes(name))] ?? "Checkpoint";
const headingOf = (checkpoint, call) => titleOf(checkpoint) + (call ? ` at call ${exact(call.ordinal)}` : "");

function reasonOf(checkpoint) {
  const { trigger, budget, messages, folded_messages: folded } = checkpoint;
  const [before, after] = [exact(checkpoint.tokens_before), exact(checkpoint.tokens_after)];
  return nodes([
    TRIGGERS[trigger] ?? trigger,
    `The view went from ${before} to ${after} tokens${budget ? `, with a limit of ${exact(budget)}` : ""}.`,
    folded > 0 && `The handoff replaces ${exact(folded)} of ${counted(messages, "message")}.`,
  ]).join(" ");
}

function handoffOf({ handoff, actions }) {
  if (!handoff) return h("p", { class: "quiet" }, "Nothing had been compacted yet, so there is no handoff.");
  const largest = Math.max(...handoff.parts.map((part) => part.tokens));
  const details = handoff.parts.map((part) =>
    h("details", { open: actions.includes("compact") && ["summary", "request"].includes(part.name) },
      h("summary", {},
        h("span", {}, PARTS[part.name] ?? part.name), meter(part.tokens / largest),
        h("span", { class: "number quiet" }, counted(part.tokens, "token"))),
      h("pre", { tabindex: 0 }, part.text)));
  const toggle = ({ target }) => {
    const opens = target.textContent === "Expand all";
    for (const each of details) each.open = opens;
    target.textContent = opens ? "Collapse all" : "Expand all";
  };
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(handoff.parts.map((part) => part.text).join("\n\n"));
    target.textContent = "Copied";
  };
  const notes = [
    counted(handoff.tokens, "token"),
    handoff.images > 0 && counted(handoff.images, "image"),
    !handoff.parts.some((part) => part.name === "summary") && "without a summary",
    !actions.includes("compact") && "kept from an earlier compaction",
  ];
  return [
    h("div", { class: "row handoff" },
      h("h3", {}, "Handoff ", h("span", { class: "quiet" }, nodes(notes).join(", "))),
      h("button", { type: "button", onclick: toggle }, "Expand all"),
      navigator.clipboard && h("button", { type: "button", onclick: copy }, "Copy")),
    details,
  ];
}

/** What `listed` says is open to this machine; the rest needs the token. */
async function checkpointPanel(session, listed, call) {
  const head = (checkpoint) => [
    h("div", { class: "row" },
      h("h2", { class: "title" }, headingOf(checkpoint, call)),
      h("span", { class: "quiet" }, clock(checkpoint.created))),
    h("p", {}, reasonOf(checkpoint)),
  ];
  const checkpoint = await get(`sessions/${session}/checkpoints/${encodeURIComponent(listed.id)}`);
  return [head(checkpoint), contentsOf(checkpoint, call?.fixed_tokens ?? 0), recalledOf(checkpoint),
    handoffOf(checkpoint)];
}
