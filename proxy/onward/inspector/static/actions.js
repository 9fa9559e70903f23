// Compacting, exporting and forgetting a session.

/** A modal dialog, which leaves the page when it closes. */
function dialog(...content) {
  const node = h("dialog", { class: "card", onclose: () => node.remove() }, content,
    h("button", { type: "button", onclick: () => node.close() }, "Cancel"));
  document.body.append(node);
  node.showModal();
  if (document.activeElement.matches(".danger")) node.lastChild.focus(); // so that Enter alone destroys nothing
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
  const caution = view.session.too_short && h("p", { role: "status" },
    "There is too little to compact so far. Nothing will change unless the next call brings much more.");
  const focus = h("textarea", { id: "focus", maxlength: 2000, rows: 3 });
  confirmThen("Compact at the next call",
    [caution, h("label", { for: "focus" }, "Focus: what the summary should concentrate on (optional)"), focus],
    h("button", { class: "primary" }, "Compact"),
    () => request(`sessions/${id}/compact`, { method: "POST", body: JSON.stringify({ focus: focus.value }) }));
}

function askToForget(id, { name }) {
  const lost = "Its checkpoints, summaries, memories and figures are deleted permanently. " +
    "The agent's history is not touched.";
  const shared = name.startsWith("auto-") && " No client named this session, so this covers every history that " +
    "starts with the same messages.";
  confirmThen("Forget this session?", h("p", {}, lost, shared), h("button", { class: "danger" }, "Forget it"),
    async () => {
      view.isForgotten = true;
      await request(`sessions/${id}?all=true`, { method: "DELETE" });
      showList(`The session ${name} is forgotten.`);
    });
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

/** Calls that are only relayed can be neither compacted nor exported. */
function actionsOf(session) {
  const button = (label, act) => h("button", { type: "button", onclick: () => act(session.id, session) }, label);
  const isRead = !session.conversations.length || session.conversations.some((each) => each.role !== "relayed");
  return [isRead && [button("Compact…", askToCompact), button("Export", download)], button("Forget…", askToForget)];
}
