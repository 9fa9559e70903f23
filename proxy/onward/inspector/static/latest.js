// The view of one call, whole.

function notHeld(records) {
  const cause = "Onward no longer holds the messages of those calls: it keeps a history in memory only, and loses it " +
    "on a restart or when memory is short. ";
  return records
    ? "Those calls were not recorded. The --record option was off, the store was failing, or a call was cut off."
    : [cause, "With ", h("code", {}, "--record on"), " it would store each message once, and could show and search " +
      "every call's view, also after a restart."];
}

function placeOf({ place, treatment }) {
  if (treatment === "volatile") return "Rewritten on each call";
  if (treatment !== "added") return place;
  if (place === "restored") return "Restored by Onward";
  return place ? `Handoff: ${PARTS[place] ?? place}` : "Added";
}

function passageOf(passage) {
  const { role, tool, treatment, text } = passage;
  const isPlain = ["kept", "added", "volatile"].includes(treatment);
  const notes = nodes([treatment !== "added" && role !== passage.place && role, tool, !isPlain && treatment]);
  return h("article", { class: `passage ${treatment}` },
    h("h3", {}, placeOf(passage), " ", h("span", { class: "quiet" }, notes.join(" · "))), h("pre", {}, text));
}

/** `call` is counted from 1. Without it, the latest. */
async function viewOf(session, conversation, call) {
  const view = await get(`sessions/${session}/view?${new URLSearchParams({ conversation, ...(call && { call }) })}`);
  const whole = (passages) => h("div", { class: "scrolls whole", tabindex: 0 }, passages.map(passageOf));
  if (view.held) {
    const verdict = `These are the messages as the ${view.unchanged ? "agent sent" : "model got"} them.`;
    return [h("p", {}, verdict, " The definitions of tools are not shown."), whole(view.passages)];
  }
  if (view.is_temporary) return h("p", { class: "quiet" }, "This call's view was never sent or never stored.");
  return [
    h("p", { class: "quiet" }, notHeld(view.records)),
    view.stored?.length > 0 && [h("p", {}, "Only this part of the view is stored:"), whole(view.stored)],
  ];
}

async function latestPanel(session, conversation, reload) {
  const head = h("div", { class: "row" }, h("h2", {}, "Latest view"),
    h("button", { id: "reload", type: "button", onclick: reload }, "Reload"));
  return [head, await viewOf(session, conversation)];
}

/** `origin` is a link to the checkpoint that its view is built on, if there is one. */
async function callPanel(session, call, origin, linkTo) {
  if (!call) return h("p", { class: "quiet" }, "There is no such call.");
  const isUnchanged = call.shadow || (!call.restored && /^(pass|relay|off)\b/.test(call.action));
  const verdict = !call.attempts ? " was never sent" : isUnchanged ? " was sent unchanged" : "";
  const step = (label, ordinal) =>
    linkTo(ordinal) && h("a", { id: label, class: "step", href: linkTo(ordinal) }, label);
  const head = [
    h("div", { class: "row" }, h("h2", {}, `Call ${exact(call.ordinal)}${verdict}`),
      step("Earlier", call.ordinal - 1), step("Later", call.ordinal + 1)),
    h("p", { class: "quiet" }, describeCall(call)),
    origin && h("p", {}, "Its view is built on: ", origin),
  ];
  if (call.role === "relayed" || !call.attempts) return head;
  return [head, await viewOf(session, call.conversation, call.ordinal)];
}
