// One session: its figures, its chart, and a panel for whatever the address names.

const PANEL_PIXELS = 120; // of its top that must show for a change to be seen

function tiles({ totals, savings, shadow }, { window, history_tokens: history = 0, view_tokens: view = 0 }) {
  const failures = totals.failed_calls + totals.failed_summaries;
  const others = [
    counted(totals.prunes, "prune"),
    totals.retries > 0 && counted(totals.retries, "retry", "retries"),
    failures > 0 && counted(failures, "failure"),
  ];
  const fullness = window ? `tokens sent, ${percent(view / window)} of the ${brief(window)} window` :
    "tokens sent; the window is unknown";
  return [
    tile("History", brief(history), "tokens that the agent last sent"),
    tile("View", brief(view), fullness),
    tile("Compactions", exact(totals.compactions), nodes(others).join(", ")),
    savedTile(savings, shadow),
  ];
}

const isOnlyRelayed = (calls) => calls.length > 0 && calls.every((call) => call.role === "relayed");

function withoutCheckpoint(calls, linkTo) {
  const says = (title, text) => [h("h2", {}, title), h("p", { class: "quiet" }, text)];
  if (isStoreFaulty() || calls.some((call) => call.warning === "store")) {
    return says("No checkpoint was stored", "The store has failed, so any prune or compaction was not saved.");
  }
  if (isOnlyRelayed(calls)) {
    return says("Only relayed", "Onward forwarded these calls unchanged, and their cost is not known. They contain " +
      "no full history in a supported format, or the client turned compaction off.");
  }
  const restored = calls.find((call) => call.restored);
  if (restored) {
    return [
      says("The user's earlier messages were restored", "The agent replaced its history with its own summary. From " +
        `call ${exact(restored.ordinal)} on, Onward put what the user had said before in front of that summary.`),
      h("p", {}, h("a", { id: "restored", href: linkTo(`call:${restored.ordinal}`) }, "See what the model got")),
    ];
  }
  const declined = calls.findLast((call) => call.warning === TOO_SHORT);
  if (declined) {
    return says("Too little to compact", `A compaction was requested at call ${exact(declined.ordinal)}, but would ` +
      "not have made the view smaller. The model has seen every message as the agent sent it.");
  }
  return says("Nothing has been changed", "The model has seen every message as the agent sent it. Once Onward " +
    "prunes or compacts, its reason and what it did with each message appear here.");
}

class SessionView {
  constructor(id) {
    this.id = id;
    this.feed = `events?session=${id}`;
    this.calls = new Calls(id);
    this.chart = new Chart((call) => (this.go(`call:${call.ordinal}`), this.reveal()));
    this.actions = h("div", { class: "row" });
    this.head = h("div");
    this.tiles = h("dl", { class: "tiles" });
    this.failures = h("section", { class: "card failures" });
    this.conversations = h("nav", { class: "card", "aria-label": "Conversations" });
    this.list = h("ol", { class: "links" });
    this.ledger = h("section", { class: "card ledger" });
    this.panel = h("section", { class: "card panel", "aria-label": "What the model saw" });
    const query = this.query = h("input",
      { type: "search", "aria-label": "Search what the model saw", maxlength: 200, required: true, pattern: ".*\\S.*",
      placeholder: "Enter a phrase to see in which calls the model could read it" });
    const onsubmit = (event) =>
      (event.preventDefault(), (this.shown = null), this.go(`find:${query.value.trim()}`), this.reveal(), refresh());
    this.form = h("form", { class: "row find", onsubmit }, query, h("button", {}, "Search"));
    this.node = h("div", { hidden: true },
      h("div", { class: "heading" }, this.head, this.actions), this.tiles,
      h("section", { class: "card" },
        h("div", { class: "row" }, h("h2", {}, "Tokens per call"), legend()), this.chart.node),
      this.form,
      this.failures,
      h("div", { class: "columns" },
        this.panel,
        h("div", { class: "side", onclick: ({ target }) => target.closest("a") && this.reveal() }, this.conversations,
          h("nav", { class: "card", "aria-label": "Checkpoints" }, h("h2", {}, "What the model saw"), this.list),
          this.ledger)));
  }

  link(part) {
    return sessionLink(this.id, part, this.asked.conversation);
  }

  go(part) {
    location.hash = this.link(part);
  }

  /** Brings the panel onto the screen, where the reader's choice would otherwise change nothing that they see. */
  reveal() {
    const { top } = this.panel.getBoundingClientRect();
    this.isRevealing = top < 0 || top > innerHeight - PANEL_PIXELS;
    if (this.isRevealing) this.panel.scrollIntoView({ block: "nearest" });
  }

  isStored(checkpoint) {
    return this.session.checkpoints.some((each) => each.id === checkpoint);
  }

  async refresh() {
    const session = await get(`sessions/${this.id}`);
    if (this.session && this.session.created !== session.created) return navigate({ afresh: true }); // it began again
    this.session = session;
    const main = session.conversations[0]?.id ?? "";
    await this.calls.catchUp(main);
    const conversation = this.asked.conversation ?? main;
    const calls = this.calls.of(conversation);
    const checkpoints = session.checkpoints
      .filter(({ id }) => (this.calls.makers.get(id)?.conversation ?? conversation) === conversation);
    // Left to itself the panel stays where it opened, so that a new checkpoint does not interrupt the reader.
    if (!checkpoints.some(({ id }) => id === this.first)) {
      this.first = (checkpoints.findLast((each) => each.actions.includes("compact")) ?? checkpoints.at(-1))?.id;
    }
    const selected = this.asked.part || this.first;
    document.title = `${session.name} · Onward`;
    redraw(this.actions, actionsOf(session));
    this.node.hidden = false;
    const facts = [
      session.agent, session.model, counted(session.calls, "call"), `started ${clock(session.created)}`,
      `active ${ago(session.updated)}`,
    ];
    redraw(this.head,
      h("h1", {}, h("a", { id: "back", href: "#/" }, "Sessions"), h("span", { class: "quiet" }, " / "),
        session.name, " ", badges(session)),
      session.title && h("p", { class: "task" }, session.title),
      h("p", { class: "quiet" }, nodes(facts).join(" · ")));
    redraw(this.tiles, tiles(session, calls.findLast((call) => call.view_tokens) ?? session.unfinished.at(-1) ?? {}));
    redraw(this.failures, failuresOf(session, this.calls));
    redraw(this.ledger, ledger(session));
    redraw(this.conversations, session.conversations.length > 1 && [
      h("h2", {}, "Conversations"),
      h("ol", { class: "links" }, session.conversations.map((each) => this.conversationEntry(each, conversation))),
    ]);
    this.form.hidden = isOnlyRelayed(calls);
    redraw(this.list, !isOnlyRelayed(calls) && this.entry("view", selected, "", "Latest view", ""),
      checkpoints.map((each) => this.checkpointEntry(each, selected)).reverse());
    this.chart.show(calls, selected);
    await this.open(selected, conversation);
  }

  entry(part, selected, mark, label, figure, href = this.link(part)) {
    return h("li", {}, h("a", { id: `to-${part}`, href, "aria-current": part === selected && "true" },
      glyph(mark), h("span", { class: "one-line" }, label), h("span", { class: "number quiet" }, figure)));
  }

  checkpointEntry(checkpoint, selected) {
    const call = this.calls.makers.get(checkpoint.id);
    const label = [titleOf(checkpoint), call && h("span", { class: "quiet" }, ` call ${exact(call.ordinal)}`)];
    const sizes = `${brief(checkpoint.tokens_before)} → ${brief(checkpoint.tokens_after)}`;
    return this.entry(checkpoint.id, selected, markOf(checkpoint.actions), label, sizes);
  }

  conversationEntry({ id, role, task, model, calls, failed_calls: failed }, selected) {
    const label = [ROLES[role] ?? role, h("span", { class: "quiet" }, ` ${task ?? model}`)];
    return this.entry(id, selected, failed > 0 && "failure", label, counted(calls, "call"),
      sessionLink(this.id, "", id));
  }

  async open(selected, conversation) {
    if (!selected) {
      this.shown = null;
      return redraw(this.panel, withoutCheckpoint(this.calls.of(conversation), (part) => this.link(part)));
    }
    // A checkpoint is stored before its call ends, so the call may come later.
    const showing = [conversation, selected, this.calls.makers.has(selected)].join();
    if (showing === this.shown) return;
    if (selected.startsWith("find:")) redraw(this.panel, h("p", { role: "status" }, "Searching every call…"));
    const content = await this.panelOf(selected, conversation).catch((error) => {
      if (error.status < 500 && !error.needsToken) return h("p", { class: "quiet" }, error.message);
      throw error;
    });
    keepingFocus(this.panel, () => this.panel.replaceChildren(...nodes([content])));
    if (selected.startsWith("find:")) {
      this.query.value = selected.slice("find:".length);
      this.found = [...this.panel.querySelectorAll("mark")].map((mark) => mark.textContent); // as the views spell it
    } else if (this.found?.length && selected.startsWith("call:")) markIn(this.panel, this.found);
    if (this.isRevealing) this.panel.scrollIntoView({ block: "start" });
    this.isRevealing = false;
    this.shown = showing;
  }

  async panelOf(selected, conversation) {
    const listed = (id) => this.session.checkpoints.find((each) => each.id === id) ?? { id, actions: [] };
    const [, kind, value] = selected.match(/^(find|call):(.*)/s) ?? [];
    if (selected === "view") return latestPanel(this.id, conversation, () => ((this.shown = null), refresh()));
    const calls = this.calls.of(conversation);
    const linkTo = (ordinal) => calls[ordinal - 1] && this.link(`call:${ordinal}`);
    const originOf = (call) => call && this.isStored(call.checkpoint) &&
      h("a", { href: this.link(call.checkpoint) },
        headingOf(listed(call.checkpoint), this.calls.makers.get(call.checkpoint)));
    const causeAt = (ordinal) => calls[ordinal - 1]?.trigger && originOf(calls[ordinal - 1]);
    const others = this.session.conversations.filter(({ id, role }) => id !== conversation && role !== "relayed")
      .map(({ id, role }) => h("a", { class: "step", href: sessionLink(this.id, selected, id) }, ROLES[role] ?? role));
    if (kind === "find") return searchPanel(this.id, conversation, value, linkTo, causeAt, others);
    if (kind === "call") return callPanel(this.id, calls[value - 1], originOf(calls[value - 1]), linkTo);
    return checkpointPanel(this.id, listed(selected), this.calls.makers.get(selected));
  }
}
