// The calls in which a text was in view.

const MOST_UNSEARCHED = 20; // that are named
const STATES = {
  in: ["in view", "good"], out: ["out of view", "bad"], absent: ["not in the history", "quiet"],
  unknown: ["not known", "quiet"],
};

const excerpts = (places) => places.map((found) =>
  h("p", { class: "excerpt" },
    h("b", {}, placeOf(found), found.treatment === "recalled" && ", recalled"), " …",
    found.before, h("mark", {}, found.match), found.after, "…"));

function notSearched({ unsearched, unknown_prompts: prompts, unknown_volatile: renewed }) {
  const located = ({ name, messages, places }) =>
    `${name} in ${places.join(", ")}${messages > places.length ? ` and ${exact(messages - places.length)} more` : ""}`;
  return nodes([
    unsearched.slice(0, MOST_UNSEARCHED).map(located),
    unsearched.length > MOST_UNSEARCHED && counted(unsearched.length - MOST_UNSEARCHED, "other attachment"),
    prompts > 0 && `the system prompt of ${counted(prompts, "earlier call")}`,
    renewed > 0 && `the rewritten messages of ${counted(renewed, "earlier call")}`,
    "the definitions of tools",
    "whatever the provider has encrypted",
  ]).join("; ");
}

/** `linkTo` gives the address of a call, and `causeAt` a link to the checkpoint that it made, if it made one. */
async function searchPanel(session, conversation, query, linkTo, causeAt, others) {
  const found = await get(`sessions/${session}/search?${new URLSearchParams({ q: query, conversation })}`);
  const hasGaps = found.unsearched.length + found.unknown_prompts + found.unknown_volatile > 0;
  const callLink = (ordinal) => h("a", { href: linkTo(ordinal) }, exact(ordinal));
  const step = ({ state, first, last, places }) =>
    h("li", {},
      h("div", { class: "row" },
        h("span", {}, first === last ? ["Call ", callLink(first)] : ["Calls ", callLink(first), " to ", callLink(last)]),
        h("b", { class: STATES[state][1] }, state === "absent" && hasGaps ? "not found" : STATES[state][0])),
      state !== "absent" && state !== "unknown" && causeAt(first) && h("p", { class: "quiet" }, causeAt(first)),
      excerpts(places));
  const has = (state) => found.spans.some((span) => span.state === state);
  const searched = found.spans.at(-1)?.last;
  return [
    h("h2", {}, "Search for “", query.replace(/^["“]([^"“”]+)["”]$/, "$1"), "”"),
    !has("in") && !has("out") && !has("unknown") && h("p", {}, searched
      ? `The text was not found in the ${counted(searched, "call")} of this conversation.` +
        (hasGaps ? " It may be in what could not be searched, which is listed below." : "")
      : "No call of this conversation has ended, so there is nothing to search."),
    h("ol", { class: "steps" }, found.spans.map(step)),
    has("unknown") && h("p", { class: "quiet" }, "Where it is not known, only the text that checkpoints store was " +
      "searched. ", notHeld(found.records)),
    h("p", { class: "quiet unsearched" }, "Not searched: ", notSearched(found), "."),
    others.length > 0 && h("p", {}, "Search this session's other conversations: ", others.map((link) => [link, " "])),
  ];
}

/** Marks the first place in a view that has one of these spellings, and scrolls the view to it. */
function markIn(panel, spellings) {
  const escaped = (text) => text.replace(/[^\w\s]/g, (sign) => (sign < "\x7f" ? `\\${sign}` : sign));
  const forms = spellings.flatMap((each) => [each, each.normalize("NFD")]);
  const pattern = new RegExp(forms.map((each) => escaped(each).replace(/\s+/g, "\\s+")).join("|"), "i");
  const text = [...panel.querySelectorAll(".whole pre")].find((each) => pattern.test(each.textContent))?.firstChild;
  if (!text) return;
  const match = pattern.exec(text.data), range = new Range(), mark = h("mark");
  range.setStart(text, match.index);
  range.setEnd(text, match.index + match[0].length);
  range.surroundContents(mark);
  const view = mark.closest(".whole");
  view.scrollTop += mark.getBoundingClientRect().top - view.getBoundingClientRect().top - view.clientHeight / 3;
}
