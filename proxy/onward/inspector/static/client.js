// The API, the event stream and the token. The browser keeps the token until the reader signs out.

const RECONNECT_MS = 2000;

class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.needsToken = status === 401 || status === 403;
  }
}

/** A browser may be set to refuse storage. The page then works until it is reloaded. */
function remembered(name) {
  let value = "";
  return {
    get() {
      try {
        value = localStorage.getItem(name) ?? value;
      } catch {}
      return value;
    },
    set(next) {
      value = next;
      try {
        localStorage.setItem(name, next);
      } catch {}
    },
  };
}

const token = remembered("onward-token");

async function request(path, options) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get()));
  const response = await fetch(path, { headers: bytes ? { "X-Onward-Token": bytes } : {}, ...options });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refused(response.status, body?.error?.message ?? `Onward answered ${response.status}.`);
}

const get = async (path) => (await request(path)).json();
const messageOf = (error) => (error instanceof Refused ? error.message : "Onward does not answer.");

let serverStatus = {};
const readStatus = async () => (serverStatus = await get("status"));
const isSignedIn = () => serverStatus.signed_in;
const isStoreFaulty = () => serverStatus.store === "faulty";

/** Calls `changed` whenever the stream has news, until `signal` aborts. EventSource could not bear the token. */
async function watch(path, signal, changed, connected) {
  while (!signal.aborted) {
    try {
      const reader = (await request(path, { signal })).body.getReader();
      connected(true);
      while (!(await reader.read()).done) changed();
    } catch (error) {
      if (error.needsToken || error.status === 404) return connected(null);
    }
    if (signal.aborted) return;
    connected(false);
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

function signIn(reason) {
  const input = h("input", { "aria-label": "Admin token", type: "password", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    navigate({ afresh: true });
  };
  return h("form", { class: "sign-in", onsubmit },
    h("h2", {}, reason),
    h("p", { class: "quiet" },
      "Open the link that ", h("code", {}, "onward serve"), " prints at a terminal, or paste the token from the ",
      h("code", {}, ".token"), " file beside the store."),
    h("span", { "aria-hidden": "true" }, "Admin token"),
    h("div", { class: "row" }, input, h("button", { class: "primary" }, "Sign in")));
}
