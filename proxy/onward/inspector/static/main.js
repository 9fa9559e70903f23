// Chooses the view from the address's fragment, and keeps it current.

const REFRESH_MS = 700; // at least, between two readings of a busy session
const POLL_MS = 2000; // for what makes no event: a call that begins, a session forgotten, a store that fails
const THEMES = ["auto", "light", "dark"];
const main = document.querySelector("main");
const [live, problem, themeButton, signOutButton] =
  ["live", "problem", "theme", "sign-out"].map((id) => document.getElementById(id));
const theme = remembered("onward-theme");

let view = null;
let list = null; // kept while a session is open, with its search, order and scroll position
let watching = new AbortController();
let isConnected = null;

/** One reading of a view at a time. News that comes meanwhile makes one more. */
async function refresh() {
  const current = view;
  if (!current) return;
  current.isStale = true;
  if (current.isReading) return;
  current.isReading = true;
  while (current.isStale && current === view) {
    const { asked } = current;
    current.isStale = false;
    try {
      await readStatus();
      showStatus();
      await current.refresh();
    } catch (error) {
      if (current === view && !(current.isForgotten && error.status === 404)) report(error);
    }
    if (current.isStale && current.asked === asked) await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
  current.isReading = false;
}

function showStatus() {
  const fault = serverStatus.fault ?? "The log says why";
  problem.textContent = nodes([
    isStoreFaulty() && `The store is failing, so this page is not up to date. Calls are still served. ${fault}.`,
    token.get() && !isSignedIn() && "That token was not accepted.",
  ]).join(" ");
  signOutButton.hidden = !token.get();
  showConnection(isConnected);
}

function showConnection(state) {
  isConnected = state;
  live.className = state && !isStoreFaulty() ? "live" : "";
  live.textContent = isStoreFaulty() ? "store failing" : state === null ? "" : state ? "live" : "reconnecting";
}

function report(error) {
  if (!error.needsToken && error.status !== 404) {
    if (!(error.status === 503 && isStoreFaulty())) problem.textContent = `${messageOf(error)} Trying again.`;
    return;
  }
  view = list = null;
  document.title = "Onward";
  if (error.needsToken) serverStatus = {};
  showStatus();
  closeDialogs();
  listen();
  const gone = [
    h("h2", {}, error.message),
    h("p", {}, "It may have expired or been forgotten. ", h("a", { href: "#/" }, "See all sessions")),
  ];
  const content = error.needsToken ? signIn("Sign in to see sessions") : gone;
  main.replaceChildren(h("section", { class: "card empty" }, content));
  main.querySelector("input")?.focus();
}

/** A hidden tab gives up its stream, since a browser has only six connections for a server. */
function listen() {
  watching.abort();
  watching = new AbortController();
  showConnection(null);
  if (view && !document.hidden) watch(view.feed, watching.signal, refresh, showConnection);
}

function takeToken() {
  const [, given] = location.hash.match(/^#token=(.*)/) ?? [];
  if (given === undefined) return false;
  history.replaceState(null, "", location.pathname);
  token.set(decoded(given));
  return true;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function navigate({ afresh }) {
  const isSigningIn = takeToken();
  const address = /^#\/sessions\/(\w+)(?:\/([^?]+))?(?:\?conversation=(.*))?$/;
  const [, id, part, conversation] = location.hash.match(address) ?? [];
  if (afresh || isSigningIn) view = list = null;
  if (!view || view.id !== id) {
    const isFirst = !main.firstChild;
    if (view) Object.assign(view, { scrolled: scrollY, news: "" });
    view = id ? new SessionView(id) : (list ??= new ListView());
    closeDialogs();
    main.replaceChildren(view.node);
    scrollTo(0, view.scrolled ?? 0);
    if (!isFirst) main.focus({ preventScroll: true });
    listen();
  }
  view.asked = { part: part && decoded(part), conversation: conversation && decoded(conversation) };
  refresh();
}

function showList(news) {
  history.replaceState(null, "", "#/");
  navigate({ afresh: true });
  list.news = news;
}

function applyTheme(name) {
  theme.set(name);
  document.documentElement.dataset.theme = name;
  themeButton.textContent = `Theme: ${name}`;
}

themeButton.addEventListener("click", () => applyTheme(THEMES[(THEMES.indexOf(theme.get()) + 1) % THEMES.length]));
signOutButton.addEventListener("click", () => (token.set(""), navigate({ afresh: true })));
document.addEventListener("visibilitychange", listen);
addEventListener("hashchange", navigate);
addEventListener("storage", ({ key }) => key === "onward-token" && navigate({ afresh: true }));
setInterval(() => document.hidden || refresh(), POLL_MS);
history.scrollRestoration = "manual";
applyTheme(THEMES.includes(theme.get()) ? theme.get() : "auto");
navigate({});
