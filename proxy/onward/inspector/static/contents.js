// What a checkpoint did with each message, and what fills its view.

const TREATMENTS = { recalled: "Recalled", shortened: "Shortened", folded: "Replaced by the handoff", kept: "Kept" };
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

/** Sizes within the view are by Onward's count, so they are scaled to the provider's, and given as shares. */
function fillBar(checkpoint, fixedTokens) {
  const shown = (treatment) => sum(checkpoint.contents.filter((item) => item.treatment === treatment), "shown");
  const parts = checkpoint.handoff?.parts ?? [];
  const isRecalled = (part) => part.name === "recalled";
  const fills = [
    ["handoff", "Handoff", sum(parts.filter((part) => !isRecalled(part)), "tokens")],
    ["recalled", "Recalled", Math.max(shown("recalled"), sum(parts.filter(isRecalled), "tokens"))],
    ["shortened", "Shortened", shown("shortened")],
    ["kept", "Kept whole", shown("kept")],
  ];
  const fixed = Math.min(fixedTokens, checkpoint.tokens_after);
  const scale = (checkpoint.tokens_after - fixed) / (sum(fills, 2) || 1);
  const scaled = [["fixed", "System prompt and tools", fixed],
    ...fills.map(([kind, label, n]) => [kind, label, n * scale])]
    .filter(([, , tokens]) => tokens >= 1);
  const share = (tokens) => `${((100 * tokens) / checkpoint.tokens_after).toFixed(2)}%`;
  return h("div", { class: "fill" },
    svg("svg", { class: "bar", "aria-hidden": "true" }, scaled.map(([kind, , tokens], index) =>
      svg("rect", { class: kind, x: share(sum(scaled.slice(0, index), 2)), width: share(tokens), height: "100%" }))),
    h("ul", { class: "legend" }, scaled.map(([kind, label, tokens]) =>
      h("li", {}, h("i", { class: kind }), `${label} ${percent(tokens / checkpoint.tokens_after)}`))));
}

function itemRow({ reference, role, tool, subject, tokens, shown }) {
  return h("tr", {},
    h("th", { scope: "row" }, reference), h("td", {}, tool || role), h("td", { class: "subject" }, subject),
    h("td", { class: "number" }, shown === tokens ? exact(tokens) : `${exact(tokens)} → ${exact(shown)}`));
}

function contentsOf(checkpoint, fixedTokens) {
  if (!checkpoint.contents.length) return h("p", { class: "quiet" }, "This checkpoint has no list of its messages.");
  const groups = Object.entries(TREATMENTS).map(([treatment, label]) => {
    const items = checkpoint.contents.filter((item) => item.treatment === treatment);
    return items.length > 0 && h("details", { class: "items", open: treatment === "recalled" },
      h("summary", {}, h("span", {}, label), h("span", { class: "quiet" }, counted(items.length, "item")),
        h("span", { class: "number quiet" }, `${brief(sum(items, "tokens"))} → ${brief(sum(items, "shown"))}`)),
      h("div", { class: "scrolls", tabindex: 0 }, h("table", {}, h("tbody", {}, items.map(itemRow)))));
  });
  return [fillBar(checkpoint, fixedTokens), groups];
}

/** What the checkpoint brought back, word for word. */
const recalledOf = ({ recalled }) => recalled.map(({ reference, text }) =>
  h("details", { open: true }, h("summary", {}, h("span", {}, `Added to message ${reference}`)),
    h("pre", { tabindex: 0 }, text)));
