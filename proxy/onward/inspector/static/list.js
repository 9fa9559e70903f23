// Every session, with search and sorting.

const READ_AT_ONCE = 1000;
const SHOWN_AT_ONCE = 100;
const TYPING_MS = 200;
const RECHECK_MS = 10_000; // between two searches for sessions that are too old to be listed
const TOUCH_MS = 4000; // after a touch, in which another is likely
const COLUMNS = [
  { title: "Session", key: (session) => (session.title ?? session.name).toLowerCase(), rises: true },
  { title: "Calls", key: (session) => session.calls, class: "number wide" },
  { title: "History", key: (session) => session.history_tokens, class: "number wide" },
  { title: "View", key: (session) => session.view_tokens, class: "number wide" },
  { title: "Paid", key: ({ bill }) => bill?.dollars?.paid ?? (bill?.tokens.paid ?? 0) / 1e12, class: "number wide" },
  { title: "Saved", key: ({ bill }) => bill?.saved_share ?? 0, class: "number wide" },
  { title: "Started", key: (session) => session.created, class: "number wide time" },
  { title: "Active", key: (session) => session.updated, class: "number time" },
];

/** A text as it is compared, without letter case, accents or runs of spaces. */
const folded = (text) =>
  (text ?? "").normalize("NFD").replace(/[\u0300-\u036f]/g, "").normalize("NFC").toLowerCase().replace(/\s+/g, " ");
/** The words of a query. A quoted phrase counts as one. */
const termsOf = (query) =>
  [...folded(query).matchAll(/["“„«]([^"“”„«»]+)["”“»]|\S+/g)].map(([word, phrase]) => phrase?.trim() ?? word);

function emptyState() {
  const root = location.origin + location.pathname.replace(/\/onward\/$/, "");
  return h("section", { class: "card empty" },
    h("h2", {}, "No sessions yet"),
    h("p", { class: "quiet" },
      "Give your agent Onward's base URL in place of the upstream's. Its first call appears here."),
    h("pre", {}, `OpenAI clients     ${root}/v1\nAnthropic clients  ${root}`),
    h("p", { class: "quiet" },
      "To see a compaction without an agent or a key, run ", h("code", {}, "onward demo"), "."));
}

const cells = (figures) => figures.map((figure, index) => h("td", { class: COLUMNS[index + 1].class }, figure));

function sessionRow(session, isOpen, toggle, match) {
  const { id, bill, window, view_tokens: view, other_conversations: others } = session;
  const nested = { id: `nested-${id}`, type: "button", class: "link", "aria-expanded": `${isOpen}`, onclick: toggle };
  return h("tr", { class: session.failing && "failing" },
    h("th", { scope: "row" },
      h("div", { class: "one-line" }, h("a", { id: `session-${id}`, href: sessionLink(id) }, session.name),
        h("span", { class: "beside quiet" }, nodes([session.agent, session.model]).join(" · "))),
      h("div", { class: "task", title: session.title }, badges(session),
        others > 0 && h("button", nested, `+${exact(others)} within`),
        session.title),
      match && h("div", { class: "one-line quiet" }, `…${match}…`)),
    cells([
      exact(session.calls), brief(session.history_tokens),
      [brief(view), h("div", { class: "quiet wide" }, window && `of ${brief(window)}`)],
      bill && amount(bill, "paid"), bill && savedShare(bill), shortClock(session.created),
        ago(session.updated),
    ]));
}

function nestedRow(session, conversation) {
  const { id, role, task, model, calls } = conversation;
  return h("tr", { class: "nested" },
    h("th", { scope: "row" }, h("div", { class: "one-line" },
      h("a", { href: sessionLink(session.id, "", id) }, ROLES[role] ?? role),
        h("span", { class: "beside" }, task ?? model))),
    cells([
      exact(calls), brief(conversation.history_tokens), brief(conversation.view_tokens), "", "",
      shortClock(conversation.created), ago(conversation.updated),
    ]));
}

class ListView {
  constructor() {
    this.feed = "events";
    this.sessions = [];
    this.pages = 1;
    this.shown = SHOWN_AT_ONCE;
    this.sorting = { column: COLUMNS.at(-1), rises: false };
    this.nested = new Map(); // by session, the conversations of those that are open
    this.groups = new Map(); // by session, its tbody
    this.tiles = h("dl", { class: "tiles" });
    this.query = h("input", { type: "search", "aria-label": "Search sessions", placeholder: "Search sessions" });
    this.query.addEventListener("input", () => (this.draw({ reorder: true }), this.search()));
    this.found = { query: "", sessions: [], complete: true }; // by the user's words, which only Onward holds
    this.notice = h("p", { class: "notice quiet", role: "status" });
    this.head = h("thead");
    this.table = h("table", {
      onpointerleave: () => this.draw({}),
      onpointerdown: ({ pointerType }) => pointerType === "touch" && (this.touched = Date.now()),
    }, this.head);
    this.foot = h("div");
    this.body = h("div", { hidden: true }, this.tiles, h("div", { class: "card sessions" }, this.table));
    this.node = h("div", {}, h("div", { class: "heading" }, h("h1", {}, "Sessions"), this.query),
      this.notice, this.body, this.foot);
  }

  async refresh() {
    document.title = "Onward";
    const sessions = new Map();
    let next = "";
    for (let page = 0; page < this.pages && next !== null; page++) {
      const answer = await get(`sessions?limit=${READ_AT_ONCE}&cursor=${encodeURIComponent(next)}`);
      for (const session of answer.sessions) sessions.set(session.id, session);
      next = answer.next;
    }
    Object.assign(this, { sessions: [...sessions.values()], hasOlder: next !== null });
    await this.dropForgotten(sessions);
    for (const id of this.nested.keys()) {
      if (sessions.has(id)) this.nested.set(id, (await get(`sessions/${id}`)).conversations.slice(1));
    }
    if (!this.bills) this.draw({}); // the first totals of a large store take seconds
    const state = `${sessions.size} ${this.sessions[0]?.updated}`; // the bills are dear to total, and change with this
    if (state !== this.billed) Object.assign(this, { bills: await this.readBills(), billed: state });
    const bills = new Map(this.bills.sessions.map((bill) => [bill.id, bill]));
    for (const session of this.sessions) session.bill = bills.get(session.id);
    redraw(this.tiles, totalTiles(this.bills.total));
    this.draw({});
  }

  /** Drops what a search found in sessions that have since been forgotten. `listed` has the newest sessions, by id. */
  async dropForgotten(listed) {
    const { found } = this;
    const isListed = ({ id, created }) => listed.get(id)?.created === created;
    if (found.query !== this.typed) found.query = "";
    else if (!this.hasOlder) found.sessions = found.sessions.filter(isListed);
    else if (!found.sessions.every(isListed) && Date.now() > found.at + RECHECK_MS) await this.search();
  }

  /** The totals, and the bills of the sessions that have been read. Bills are paged in the same order as sessions. */
  async readBills() {
    const bills = { sessions: [], next: "" };
    for (let page = 0; page < this.pages && bills.next !== null; page++) {
      const answer = await get(`savings?limit=${READ_AT_ONCE}&cursor=${encodeURIComponent(bills.next)}`);
      Object.assign(bills, answer, { sessions: [...bills.sessions, ...answer.sessions] });
    }
    return bills;
  }

  get typed() {
    return this.query.value.trim().slice(0, 200);
  }

  async search() {
    const query = this.typed;
    await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
    const isWanted = () => query && query === this.typed;
    if (!isWanted()) return;
    const found = await get(`sessions?${new URLSearchParams({ q: query, limit: READ_AT_ONCE })}`).catch(report);
    if (!found || !isWanted()) return;
    this.found = { query, at: Date.now(), ...found };
    this.draw({ reorder: true });
  }

  get matches() {
    const isCurrent = this.found.query === this.typed;
    return new Map(isCurrent ? this.found.sessions.map((each) => [each.id, each]) : []);
  }

  /** While the reader may be aiming at a row, rows keep their order. A new one takes its own place among them. */
  ordered(reorder) {
    const words = termsOf(this.query.value);
    const text = (each) =>
      [each.name, each.id, each.title, each.task, each.agent, each.model, each.failing].map(folded).join("\n");
    const { column: { key }, rises } = this.sorting;
    const { matches } = this;
    const known = new Map([...matches, ...this.sessions.map((each) => [each.id, each])]);
    const sorted = [...known.values()]
      .filter((each) => matches.has(each.id) || words.every((word) => text(each).includes(word)))
      .sort((a, b) => (key(a) > key(b) ? 1 : key(a) < key(b) ? -1 : 0) * (rises ? 1 : -1));
    const isPointed = matchMedia("(hover: hover)").matches && this.table.matches(":hover");
    const isTouched = Date.now() < this.touched + TOUCH_MS;
    if (reorder || !(isPointed || isTouched || this.table.matches(":has(tbody :focus-visible)"))) return sorted;
    const places = new Map([...this.groups.keys()].map((id, place) => [id, place]));
    const kept = sorted.filter((each) => places.has(each.id)).sort((a, b) => places.get(a.id) - places.get(b.id));
    return sorted.map((each) => (places.has(each.id) ? kept.shift() : each));
  }

  draw({ reorder }) {
    const matching = this.ordered(reorder);
    const { matches } = this;
    const groups = new Map(matching.slice(0, this.shown)
      .map((session) => [session.id, this.group(session, matches.get(session.id)?.match)]));
    this.notice.textContent = nodes([
      this.news,
      matches.size > 0 && !this.found.complete && "Only the newest matches are shown.",
    ]).join(" ");
    for (const [id, group] of this.groups) if (!groups.has(id)) group.remove();
    keepingFocus(this.table, () => [...groups.values()].forEach((group, place) => {
      const present = this.table.children[place + 1] ?? null;
      if (present !== group) this.table.insertBefore(group, present);
    }));
    this.groups = groups;
    this.body.hidden = this.query.hidden = !this.sessions.length;
    redraw(this.head, h("tr", {}, COLUMNS.map((column) => this.heading(column))));
    const more = () => {
      if (matching.length > this.shown) this.shown += SHOWN_AT_ONCE;
      else this.pages++;
      refresh();
    };
    redraw(this.foot,
      !this.sessions.length ? !isStoreFaulty() && emptyState() : !matching.length && h("p", {}, "No session matches."),
      (matching.length > this.shown || this.hasOlder) &&
        h("button", { id: "more", type: "button", onclick: more },
          matching.length > this.shown ? "Show more" : "Read older sessions"));
  }

  group(session, match) {
    const { id } = session;
    const toggle = () => (this.nested.delete(id) || this.nested.set(id, []), refresh());
    const group = this.groups.get(id) ?? h("tbody");
    redraw(group, sessionRow(session, this.nested.has(id), toggle, match),
      this.nested.get(id)?.map((conversation) => nestedRow(session, conversation)));
    return group;
  }

  heading(column) {
    const onclick = () => {
      this.sorting = { column, rises: this.sorting.column === column ? !this.sorting.rises : Boolean(column.rises) };
      this.draw({ reorder: true });
    };
    const order = this.sorting.column === column && (this.sorting.rises ? "ascending" : "descending");
    return h("th", { scope: "col", class: column.class, "aria-sort": order },
      h("button", { id: `sort-${column.title}`, type: "button", class: "link", onclick }, column.title));
  }
}
