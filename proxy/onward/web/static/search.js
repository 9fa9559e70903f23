// Where a text is: in the history, at each checkpoint, and in the latest view.

const excerpts = (places) => places.map((found) =>
  h("p", { class: "excerpt" },
    h("b", {}, placeOf(found), found.treatment === "recalled" && ", recalled"), " …",
    found.before, h("mark", {}, found.match), found.after, "…"));

/** `describe` gives a link to a checkpoint. */
async function searchPanel(session, conversation, query, describe) {
  const found = await get(`sessions/${session}/search?${new URLSearchParams({ q: query, conversation })}`);
  const step = (where, verdict, kind, places) =>
    h("li", {}, h("div", { class: "row" }, where, h("b", { class: kind }, verdict)), excerpts(places));
  let was = true;
  const steps = found.checkpoints.filter((each) => each.in_view !== null).map(({ id, in_view: isIn, places }) => {
    const verdict = isIn ? (was ? "in the view" : "came back") : was ? "left the view" : "still out of view";
    was = isIn;
    return step(describe(id), verdict, isIn ? "good" : "bad", places);
  });
  const held = (title, places) =>
    found.held && step(h("span", {}, title), places.length ? "found" : "not found", places.length ? "good" : "bad",
      places);
  return [
    h("h2", {}, "Search for “", query, "”"),
    !found.held && h("p", { class: "quiet" }, NOT_HELD, " Only the text that checkpoints store was searched."),
    found.skipped > 0 &&
      h("p", { class: "quiet" }, `The oldest ${counted(found.skipped, "checkpoint")} were not searched.`),
    !found.held && !steps.length && h("p", {}, "No checkpoint holds it."),
    h("ol", { class: "steps" }, held("The agent's history", found.history), steps, held("Latest view", found.view)),
  ];
}
