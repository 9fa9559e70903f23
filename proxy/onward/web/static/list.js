// Every session, the most recently active first.

const LIST_PAGE = 50;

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

function sessionRow(session) {
  const share = session.view_tokens / session.window;
  const fullness = session.window ? [meter(share), `${percent(share)} of ${brief(session.window)}`] : "unknown";
  return h("tr", {},
    h("th", { scope: "row" },
      h("a", { id: `session-${session.id}`, href: sessionLink(session.id) }, session.name), badges(session),
      h("div", { class: "quiet" }, session.model)),
    [exact(session.calls), brief(session.history_tokens), brief(session.view_tokens)]
      .map((figure) => h("td", { class: "number" }, figure)),
    h("td", { class: "quiet fullness" }, fullness),
    h("td", { class: "quiet number", title: clock(session.updated) }, ago(session.updated)));
}

class ListView {
  constructor() {
    this.feed = "events";
    this.pages = 1;
    this.body = h("div");
    this.node = h("div", {}, h("h1", {}, "Sessions"), this.body);
    document.title = "Onward";
  }

  async refresh() {
    const sessions = new Map();
    let next = "";
    for (let page = 0; page < this.pages && next !== null; page++) {
      const answer = await get(`sessions?limit=${LIST_PAGE}&cursor=${encodeURIComponent(next)}`);
      for (const session of answer.sessions) sessions.set(session.id, session);
      next = answer.next;
    }
    if (!sessions.size) return redraw(this.body, emptyState());
    const heading = (text) => h("th", { scope: "col", class: !/Session|Window/.test(text) && "number" }, text);
    const more = () => (this.pages++, refresh());
    redraw(this.body,
      h("div", { class: "card scrolls" }, h("table", {},
        h("thead", {}, h("tr", {}, ["Session", "Calls", "History", "View", "Window", "Active"].map(heading))),
        h("tbody", {}, [...sessions.values()].map(sessionRow)))),
      next && h("button", { id: "more", type: "button", onclick: more }, "Show older sessions"));
  }
}
