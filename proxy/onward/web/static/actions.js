// Compacting, exporting and forgetting a session.

/** A modal dialog, which leaves the page when it closes. */
function dialog(...content) {
  const node = h("dialog", { class: "card", onclose: () => node.remove() }, content,
    h("button", { type: "button", onclick: () => node.close() }, "Cancel"));
  document.body.append(node);
  node.showModal();
  return node;
}

const closeDialogs = () => document.querySelectorAll("dialog").forEach((each) => each.close());

/** `act` runs once the reader confirms. What it throws is shown in the dialog. */
function confirmThen(title, content, button, act) {
  const fault = h("p", { class: "bad", role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await act();
      closeDialogs();
      refresh();
    } catch (error) {
      fault.textContent = messageOf(error);
    }
  };
  dialog(h("form", { onsubmit }, h("h2", {}, title), content, fault, button));
}

function askToCompact(id) {
  const focus = h("textarea", { id: "focus", maxlength: 2000, rows: 3 });
  confirmThen("Compact at the next call",
    [h("label", { for: "focus" }, "Focus: what the summary should dwell on, if anything"), focus],
    h("button", { class: "primary" }, "Compact"),
    () => request(`sessions/${id}/compact`, { method: "POST", body: JSON.stringify({ focus: focus.value }) }));
}

function askToForget(id) {
  confirmThen("Forget this session?",
    h("p", {}, "Its checkpoints, summaries, memories and figures are deleted for good. The agent's history is not touched."),
    h("button", { class: "danger" }, "Forget it"),
    () => request(`sessions/${id}`, { method: "DELETE" }));
}

async function download(id) {
  try {
    const href = URL.createObjectURL(await (await request(`sessions/${id}/export`)).blob());
    h("a", { href, download: `handoff-${id}.md` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    dialog(h("p", { role: "alert" }, messageOf(error)));
  }
}

function actionsOf(id) {
  const button = (label, act) =>
    h("button", { type: "button", onclick: () => (isSignedIn() ? act(id) : dialog(signIn("Sign in to do that"))) },
      label);
  return [button("Compact…", askToCompact), button("Export", download), button("Forget…", askToForget)];
}
