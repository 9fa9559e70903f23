// The latest view, whole.

const NOT_HELD = "This process does not hold the view. It keeps one in memory only, for an hour, and loses it on a " +
  "restart; another worker may have served the call. The next call brings it back.";

const placeOf = ({ place, treatment }) =>
  treatment === "added" ? (place ? `Handoff: ${PARTS[place] ?? place}` : "Added") : place;

function passageOf(passage) {
  const { role, tool, treatment, text } = passage;
  const notes = nodes([treatment !== "added" && role, tool, !["kept", "added"].includes(treatment) && treatment]);
  return h("article", { class: `passage ${treatment}` },
    h("h3", {}, placeOf(passage), " ", h("span", { class: "quiet" }, notes.join(" · "))), h("pre", {}, text));
}

async function latestPanel(session, conversation, reload) {
  const view = await get(`sessions/${session}/view?conversation=${encodeURIComponent(conversation)}`);
  const head = h("div", { class: "row" }, h("h2", {}, "Latest view"),
    view.held && h("span", { class: "quiet" }, clock(view.at)),
      h("button", { type: "button", onclick: reload }, "Reload"));
  if (!view.held) return [head, h("p", { class: "quiet" }, NOT_HELD)];
  return [
    head,
    h("p", {}, view.unchanged ? "This call went unchanged." : "These are the messages as the model got them.",
      " The definitions of tools are not shown."),
    h("div", { class: "scrolls whole", tabindex: 0 }, view.passages.map(passageOf)),
  ];
}
