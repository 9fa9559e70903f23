// The calls in which a text was in view.

const STATES = {
  in: ["in view", "good"], out: ["out of view", "bad"], absent: ["not in the history", "quiet"],
  unknown: ["not known", "quiet"],
};

const excerpts = (places) => places.map((found) =>
  h("p", { class: "excerpt" },
    h("b", {}, placeOf(found), found.treatment === "recalled" && ", recalled"), " …",
    found.before, h("mark", {}, found.match), found.after, "…"));

/** `linkTo` gives the address of a call, and `causeAt` a link to the checkpoint that it made, if it made one. */
async function searchPanel(session, conversation, query, linkTo, causeAt) {
  const found = await get(`sessions/${session}/search?${new URLSearchParams({ q: query, conversation })}`);
  const callLink = (ordinal) => h("a", { href: linkTo(ordinal) }, exact(ordinal));
  const step = ({ state, first, last, places }) =>
    h("li", {},
      h("div", { class: "row" },
        h("span", {}, first === last ? ["Call ", callLink(first)] : ["Calls ", callLink(first), " to ", callLink(last)]),
        h("b", { class: STATES[state][1] }, STATES[state][0])),
      state !== "absent" && state !== "unknown" && causeAt(first) && h("p", { class: "quiet" }, causeAt(first)),
      excerpts(places));
  const has = (state) => found.spans.some((span) => span.state === state);
  return [
    h("h2", {}, "Search for “", query, "”"),
    !has("in") && !has("out") && !has("unknown") && h("p", {}, "No call had it."),
    h("ol", { class: "steps" }, found.spans.map(step)),
    has("unknown") && h("p", { class: "quiet" }, "Where it is not known, only the text that checkpoints store was " +
      "searched. ", notHeld(found.records)),
  ];
}
