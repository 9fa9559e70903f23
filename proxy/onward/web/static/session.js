// One session: its figures, its chart and its checkpoints.

function tile(label, figure, note, kind = "") {
  return h("div", { class: `card tile ${kind}` },
    h("dt", {}, label), h("dd", {}, h("b", {}, figure), h("span", {}, note)));
}

function tiles({ totals, savings, shadow, window, history_tokens: history, view_tokens: view }) {
  const failures = totals.failed_calls + totals.failed_summaries;
  const others = [
    counted(totals.prunes, "prune"),
    totals.retries > 0 && counted(totals.retries, "retry", "retries"),
    failures > 0 && counted(failures, "failure"),
  ];
  const fullness = window ? `${percent(view / window)} of a ${brief(window)} window` : "the window is unknown";
  const caveat = shadow ? "before summary calls" : "net of summaries and lost cache";
  const costsMore = savings.net < 0;
  const verdict = costsMore ? (shadow ? "Would cost more" : "Extra cost") : shadow ? "Would save" : "Saved";
  return [
    tile("History", brief(history), "tokens that the agent last sent"),
    tile("View", brief(view), fullness),
    tile("Compactions", exact(totals.compactions), nodes(others).join(", ")),
    tile(verdict, percent(Math.abs(savings.share)), caveat, costsMore ? "loss" : "gain"),
  ];
}

function ledger({ savings, shadow }) {
  const signed = (amount) => `${amount < 0 ? "−" : amount > 0 ? "+" : ""}${exact(Math.abs(amount))}`;
  const line = (label, amount) =>
    h("tr", {}, h("th", { scope: "row" }, label), h("td", { class: "number" }, signed(amount)));
  return [
    h("h2", {}, "Savings"),
    h("table", {}, h("tbody", {},
      line("Shorter views", savings.shorter_views), line("Lost cache", -savings.lost_cache),
      line("Summary calls", -savings.summary_calls), line("Net", savings.net))),
    h("p", { class: "quiet" },
      `Estimated in input tokens, with cached input at ${savings.prices.cached_input} and output at `,
      `${savings.prices.output}, against ${brief(savings.without_onward)} for whole histories with a perfect cache.`,
      shadow && " Shadow mode changed no call and made no summary."),
  ];
}

class SessionView {
  constructor(id) {
    this.id = id;
    this.feed = `events?session=${id}`;
    this.cursor = 0;
    this.calls = [];
    this.madeAt = new Map(); // by checkpoint, the number of its first call
    this.chart = new Chart((checkpoint) => (location.hash = sessionLink(id, checkpoint)));
    this.head = h("div", { class: "heading" });
    this.tiles = h("dl", { class: "tiles" });
    this.list = h("ol", { class: "checkpoints" });
    this.ledger = h("section", { class: "card ledger" });
    this.panel = h("section", { class: "card panel", "aria-label": "Checkpoint" });
    this.node = h("div", { hidden: true }, this.head, this.tiles,
      h("section", { class: "card" },
        h("div", { class: "row" }, h("h2", {}, "Tokens per call"), legend()), this.chart.node),
      h("div", { class: "columns" },
        h("div", {},
          h("nav", { class: "card", "aria-label": "Checkpoints" }, h("h2", {}, "Checkpoints"), this.list),
          this.ledger),
        this.panel));
  }

  async refresh() {
    const session = await get(`sessions/${this.id}`);
    await this.catchUp();
    const { checkpoints } = session;
    const newest = checkpoints.findLast((each) => each.actions.includes("compact")) ?? checkpoints.at(-1);
    // Left to itself the panel stays where it opened, so that a new checkpoint does not interrupt the reader.
    this.first ??= newest?.id;
    const selected = this.asked ?? this.first;
    document.title = `${session.name} · Onward`;
    this.node.hidden = false;
    const facts = [session.model, session.dialect, counted(session.calls, "call"), `active ${ago(session.updated)}`];
    redraw(this.head,
      h("h1", {}, h("a", { id: "back", href: "#/" }, "Sessions"), h("span", { class: "quiet" }, " / "),
        session.name, badges(session)),
      h("p", { class: "quiet" }, nodes(facts).join(" · ")));
    redraw(this.tiles, tiles(session));
    redraw(this.ledger, ledger(session));
    redraw(this.list, checkpoints.map((each) => this.entry(each, selected)).reverse(),
      !checkpoints.length && h("li", { class: "quiet" }, "None yet."));
    this.chart.show(this.calls, selected);
    await this.open(checkpoints.find((each) => each.id === selected) ?? { id: selected });
  }

  async catchUp() {
    for (let more = true; more; ) {
      const page = await get(`sessions/${this.id}/events?limit=1000&cursor=${this.cursor}`);
      for (const event of page.events) {
        this.cursor = event.number;
        if (event.kind === "summary") this.calls.at(-1)?.summaries.push(event);
        if (event.kind !== "call") continue;
        this.calls.push({ ...event, summaries: [] });
        if (!this.madeAt.has(event.checkpoint)) this.madeAt.set(event.checkpoint, this.calls.length);
      }
      more = page.next !== null;
    }
  }

  entry(checkpoint, selected) {
    const { id } = checkpoint;
    const call = this.madeAt.get(id);
    const link = { id: `checkpoint-${id}`, href: sessionLink(this.id, id), "aria-current": id === selected && "true" };
    return h("li", {}, h("a", link,
      glyph(markOf(checkpoint.actions)),
      h("span", {}, titleOf(checkpoint), call && h("span", { class: "quiet" }, ` call ${exact(call)}`)),
      h("span", { class: "number quiet" }, `${brief(checkpoint.tokens_before)} → ${brief(checkpoint.tokens_after)}`)));
  }

  async open(listed) {
    if (!listed.id) {
      return redraw(this.panel, h("h2", {}, "Nothing has been changed"),
        h("p", { class: "quiet" }, "The model has seen every message as the agent sent it. Once Onward prunes or ",
          "compacts, its reason and the exact handoff appear here."));
    }
    const call = this.madeAt.get(listed.id);
    if (listed.id === this.shown) {
      // A checkpoint is stored before its call ends, so the call's number may come later.
      if (listed.actions) this.panel.querySelector(".title")?.replaceChildren(headingOf(listed, call));
      return;
    }
    this.panel.replaceChildren(...nodes([await checkpointPanel(this.id, listed, call)]));
    this.shown = listed.id;
  }
}
