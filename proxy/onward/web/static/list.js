// Every session, with search and sorting.

const READ_AT_ONCE = 1000;
const SHOWN_AT_ONCE = 100;
const COLUMNS = [
  { title: "Session", key: (session) => (session.task ?? session.name).toLowerCase(), rises: true },
  { title: "Calls", key: (session) => session.calls, class: "number wide" },
  { title: "History", key: (session) => session.history_tokens, class: "number wide" },
  { title: "View", key: (session) => session.view_tokens, class: "number" },
  { title: "Paid", key: ({ bill }) => bill?.dollars?.paid ?? (bill?.tokens.paid ?? 0) / 1e12, class: "number" },
  { title: "Saved", key: ({ bill }) => bill?.saved_share ?? 0, class: "number wide" },
  { title: "Started", key: (session) => session.created, class: "number wide time" },
  { title: "Active", key: (session) => session.updated, class: "number time" },
];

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

function sessionRow(session, isOpen, toggle) {
  const { id, bill, window, view_tokens: view, other_conversations: others } = session;
  const nested = { id: `nested-${id}`, type: "button", class: "link", "aria-expanded": `${isOpen}`, onclick: toggle };
  return h("tr", { class: session.failing && "failing" },
    h("th", { scope: "row" },
      h("div", { class: "one-line" }, h("a", { id: `session-${id}`, href: sessionLink(id) }, session.name),
        h("span", { class: "beside quiet" }, nodes([session.agent, session.model]).join(" · "))),
      h("div", { class: "one-line", title: session.task }, badges(session),
        others > 0 && h("button", nested, `+${exact(others)} within`),
        session.task)),
    cells([
      exact(session.calls), brief(session.history_tokens),
      [brief(view), h("div", { class: "quiet wide" }, window && `of ${brief(window)}`)],
      bill && amount(bill, "paid"), bill && percent(bill.saved_share), shortClock(session.created),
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
    this.query.addEventListener("input", () => this.draw({ reorder: true }));
    this.head = h("thead");
    this.table = h("table", { onpointerleave: () => this.draw({}) }, this.head);
    this.foot = h("div");
    this.body = h("div", { hidden: true }, this.tiles, h("div", { class: "card sessions" }, this.table));
    this.node = h("div", {}, h("div", { class: "heading" }, h("h1", {}, "Sessions"), this.query), this.body, this.foot);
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
    for (const id of this.nested.keys()) {
      if (sessions.has(id)) this.nested.set(id, (await get(`sessions/${id}`)).conversations.slice(1));
    }
    if (!this.bills) this.draw({}); // the first totals of a large store take seconds
    const state = `${sessions.size} ${this.sessions[0]?.updated}`; // the bills are dear to total, and change with this
    if (state !== this.billed) Object.assign(this, { bills: await get("savings"), billed: state });
    const bills = new Map(this.bills.sessions.map((bill) => [bill.id, bill]));
    for (const session of this.sessions) session.bill = bills.get(session.id);
    redraw(this.tiles, totalTiles(this.bills.total));
    this.draw({});
  }

  /** While the reader may be aiming at a row, rows keep their places and new ones go last. */
  ordered(reorder) {
    const words = this.query.value.toLowerCase().split(/\s+/);
    const text = (each) =>
      [each.name, each.id, each.task, each.agent, each.model, each.failing].join(" ").toLowerCase();
    const { column: { key }, rises } = this.sorting;
    const sorted = this.sessions.filter((each) => words.every((word) => text(each).includes(word)))
      .sort((a, b) => (key(a) > key(b) ? 1 : key(a) < key(b) ? -1 : 0) * (rises ? 1 : -1));
    const isTouchScreen = matchMedia("(pointer: coarse)").matches; // where a finger gives no warning
    if (reorder || !(isTouchScreen || this.table.matches(":hover, :has(tbody :focus-visible)"))) return sorted;
    const places = new Map([...this.groups.keys()].map((id, place) => [id, place]));
    return sorted.sort((a, b) => (places.get(a.id) ?? places.size) - (places.get(b.id) ?? places.size));
  }

  draw({ reorder }) {
    const matching = this.ordered(reorder);
    const groups = new Map(matching.slice(0, this.shown).map((session) => [session.id, this.group(session)]));
    for (const [id, group] of this.groups) if (!groups.has(id)) group.remove();
    [...groups.values()].forEach((group, place) => {
      const present = this.table.children[place + 1] ?? null;
      if (present !== group) this.table.insertBefore(group, present);
    });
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

  group(session) {
    const { id } = session;
    const toggle = () => (this.nested.delete(id) || this.nested.set(id, []), refresh());
    const group = this.groups.get(id) ?? h("tbody");
    redraw(group, sessionRow(session, this.nested.has(id), toggle),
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
