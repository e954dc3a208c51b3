// Sends answers, and sees that a tap reaches only the patient whom it was meant for.
const HOLD_MS = 1500;
const LONGEST_PRESS_MS = 10_000;
const REACTION_MS = 700;
const NOTICE_MS = 6000;
const PATIENCE_MS = 15_000;
const DONE = {
  acknowledge: "acknowledged",
  treating: "marked as being treated",
  snooze: "snoozed",
  not_sepsis: "marked as not sepsis",
  undo: "the answer is undone",
};

const byId = (id) => document.getElementById(id);
const sending = new Set(); // ids of encounters
let heldUntil = 0;
let layouts = []; // what was where before each recent change of the page
let noticeTimer;

// While a finger is down, and for a moment after, the page must not change under it.
export const isHeld = () => Date.now() < heldUntil;

const encounterOf = (form) => form.elements.encounter_id.value;
const meaning = (control) => control.href ?? `${control.form && encounterOf(control.form)} ${control.value}`;

export function keepingTrack(change) {
  const controls = [...document.querySelectorAll("main :is(a, button)")];
  const boxes = controls.map((control) => [control.getBoundingClientRect(), meaning(control)]);
  change();
  layouts = [...layouts.filter(isRecent), { at: Date.now(), scrollY, boxes }];
}

const isRecent = (layout) => Date.now() - layout.at < REACTION_MS;

function hasJustMoved(button, { clientX: x, clientY: y }) {
  const isUnder = (box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
  return layouts
    .filter((layout) => isRecent(layout) && layout.scrollY === scrollY)
    .some(({ boxes }) => boxes.some(([box, meant]) => isUnder(box) && meant !== meaning(button)));
}

function tell(text, failed) {
  clearTimeout(noticeTimer);
  byId("notice").textContent = text;
  byId("notice").className = failed ? "danger" : "";
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), failed ? 4 * NOTICE_MS : NOTICE_MS);
}

async function send(form, button) {
  const fields = Object.fromEntries(new FormData(form));
  const body = JSON.stringify({ ...fields, action: button.value, by: byId("by")?.value ?? "" });
  const place = form.dataset.place;
  tell(`${place}: saving…`);
  try {
    const response = await fetch("/api/actions", { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
    const result = await response.json();
    if (!response.ok) tell(`${place}: ${result.error}`, true);
    else if (result.published) tell(`${place}: ${DONE[result.action.action]}.`);
    else tell(`${place}: saved, but the pager has not been told yet and may page again.`, true);
  } catch {
    tell(`${place}: no answer from the server, so this may not be saved. Try again.`, true);
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches(".actions")) return;
  event.preventDefault();
  // The second tap of two may stray to the next button, so it is dropped whatever it hits.
  const encounter = encounterOf(form);
  if (sending.has(encounter)) return;
  sending.add(encounter);
  await Promise.all([send(form, event.submitter), new Promise((done) => setTimeout(done, REACTION_MS))]);
  sending.delete(encounter);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest(".actions button");
  if (!button || !event.detail || !hasJustMoved(button, event)) return;
  event.preventDefault();
  tell("The list has just moved. Check the bed, then press again.", true);
});
document.addEventListener("pointerdown", () => (heldUntil = Date.now() + LONGEST_PRESS_MS));
for (const type of ["pointerup", "pointercancel"]) {
  document.addEventListener(type, () => (heldUntil = Date.now() + HOLD_MS));
}

if (byId("by")) {
  const showName = () => (byId("by").value = localStorage.getItem("by") ?? "");
  byId("by").parentElement.hidden = false;
  byId("by").addEventListener("input", () => localStorage.setItem("by", byId("by").value));
  addEventListener("storage", showName);
  showName();
}
