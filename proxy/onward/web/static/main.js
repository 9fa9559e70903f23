// Chooses the view from the address's fragment, and keeps it current.

const REFRESH_MS = 700; // at least, between two readings of a busy session
const THEMES = ["auto", "light", "dark"];
const main = document.querySelector("main");
const [live, problem, themeButton, signOut] =
  ["live", "problem", "theme", "sign-out"].map((id) => document.getElementById(id));
const theme = remembered("localStorage", "onward-theme");

let view = null;
let watching = new AbortController();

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
      await current.refresh();
      problem.hidden = true;
    } catch (error) {
      if (current === view) report(error);
    }
    if (current.isStale && current.asked === asked) await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
  current.isReading = false;
}

function report(error) {
  if (!error.needsToken && error.status !== 404) {
    problem.textContent = error instanceof Refused ? error.message : "Onward does not answer. Trying again.";
    problem.hidden = false;
    return;
  }
  view = null;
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
  const connected = (state) => {
    live.textContent = live.className = state === null ? "" : state ? "live" : "reconnecting";
  };
  watching.abort();
  watching = new AbortController();
  connected(null);
  if (view && !document.hidden) watch(view.feed, watching.signal, refresh, connected);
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
  const [, id, checkpoint] = location.hash.match(/^#\/sessions\/(\w+)(?:\/(.+))?$/) ?? [];
  signOut.hidden = !token.get();
  if (afresh || isSigningIn || !view || view.id !== id) {
    const isFirst = !main.firstChild;
    view = id ? new SessionView(id) : new ListView();
    main.replaceChildren(view.node);
    if (!isFirst) main.focus({ preventScroll: true });
    listen();
  }
  view.asked = checkpoint && decoded(checkpoint);
  refresh();
}

function applyTheme(name) {
  theme.set(name);
  document.documentElement.dataset.theme = name;
  themeButton.textContent = `Theme: ${name}`;
}

themeButton.addEventListener("click", () => applyTheme(THEMES[(THEMES.indexOf(theme.get()) + 1) % THEMES.length]));
signOut.addEventListener("click", () => (token.set(""), navigate({ afresh: true })));
document.addEventListener("visibilitychange", listen);
addEventListener("hashchange", navigate);
applyTheme(THEMES.includes(theme.get()) ? theme.get() : "auto");
navigate({});
