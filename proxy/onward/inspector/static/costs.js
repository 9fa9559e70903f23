// The bill, beside what it would have been without Onward.

const dollars = formatter({ style: "currency", currency: "USD" });
const cents = formatter({ style: "currency", currency: "USD", maximumFractionDigits: 4 });

const isLoss = (share) => share <= -0.005; // a smaller loss is shown as 0%

/** In money if any call has a price. */
function amount(bill, name) {
  if (bill.tokens[name] === null) return "unknown";
  if (!bill.dollars) return `${brief(bill.tokens[name])} tokens`;
  return (bill.dollars[name] < 0.1 ? cents : dollars)(bill.dollars[name]);
}

/** Formats the saving, which is null if the bill without Onward cannot be estimated. */
function savedShare(bill) {
  const share = bill.saved_share;
  return share === null ? "–" : `${percent(Math.abs(share))}${isLoss(share) ? " more" : ""}`;
}

function tile(label, figure, note, kind = "") {
  return h("div", { class: `card tile ${kind}` },
    h("dt", {}, label), h("dd", {}, h("b", {}, figure), h("span", {}, note)));
}

function savedTile(bill, isShadow) {
  const share = isShadow ? bill.share : bill.saved_share;
  if (share === null) return tile("Saved", "unknown", `${amount(bill, "paid")} paid; no estimate without Onward`);
  const verdict = isLoss(share) ? (isShadow ? "Would cost more" : "Extra cost") : isShadow ? "Would save" : "Saved";
  const note = isShadow ? "before summary calls" : `${amount(bill, "paid")} instead of about ${amount(bill, "direct")}`;
  return tile(verdict, percent(Math.abs(share)), note, isLoss(share) ? "loss" : "gain");
}

function totalTiles(bill) {
  const { prompt, cached, output } = bill.usage;
  const estimated = bill.estimated_calls ? `, ${exact(bill.estimated_calls)} estimated` : "";
  const share = bill.saved_share_under_save;
  const outcome = `about ${percent(Math.abs(share))} ${isLoss(share) ? "more" : "saved"}`;
  return [
    tile("Paid", amount(bill, "paid"), counted(bill.calls, "call") + estimated),
    tile("Reported input", brief(prompt), `${percent(cached / (prompt || 1))} cached; ${brief(output)} output`),
    savedTile(bill, false),
    tile("With --policy save", amount(bill, "under_save"), share === null ? "an estimate" : outcome),
  ];
}

function ledger({ savings: bill, shadow }) {
  const line = (label, figure) => h("tr", {}, h("th", { scope: "row" }, label), h("td", { class: "number" }, figure));
  const { prompt, cached, written, output } = bill.usage;
  const cautions = [
    bill.unpriced_calls && !bill.dollars && "With no price known, costs are in uncached input tokens.",
    bill.unpriced_calls && bill.dollars && `The dollars leave out calls with no known price: ${bill.unpriced_calls}.`,
    bill.relayed_calls && `Calls that were only relayed, and so have no price: ${bill.relayed_calls}.`,
    bill.calls_priced_by_family && "The price table lacks a model, so its previous version's price is used.",
    bill.estimated_calls && `${counted(bill.estimated_calls, "call")} had incomplete usage, so that cost is estimated.`,
    bill.uncompared_calls &&
      `${counted(bill.uncompared_calls, "call")} might not have fitted without Onward, so no saving is claimed.`,
    shadow && "Shadow mode changed no call and made no summary.",
  ];
  return [
    h("h2", {}, "Cost"),
    h("table", {},
      h("tbody", {},
        line("Input, as reported", exact(prompt)), line("… read from the cache", exact(cached)),
        line("… written to it", exact(written)), line("Output", exact(output))),
      h("tbody", {},
        line("Paid", amount(bill, "paid")), line("… for summaries", amount(bill, "own_calls")),
        line(bill.uncompared_calls ? "Without Onward" : "Without Onward, about", amount(bill, "direct")),
        amount(bill, "under_save") !== amount(bill, "paid") &&
          line("With --policy save, about", amount(bill, "under_save")))),
    h("p", { class: "quiet" }, nodes(cautions).join(" ")),
  ];
}
