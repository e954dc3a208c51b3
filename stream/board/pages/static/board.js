// Keeps a server-rendered page up to date, and says so plainly when it cannot.
"use strict";

const POLL_MS = 350;
const SILENCE_MS = 5000;
const NOTICE_MS = 6000;
const REACTION_MS = 700;
const DONE = { acknowledge: "acknowledged", treating: "marked as being treated", snooze: "snoozed" };

const byId = (id) => document.getElementById(id);
const clock = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const date = new Intl.DateTimeFormat([], { day: "numeric", month: "short" });
const weekday = new Intl.DateTimeFormat([], { weekday: "short" });

let etag = '""';
let heardAt = Date.now();
let pressedAt = 0;
let noticeTimer;
const displacedAt = new WeakMap(); // when a patient's buttons took the place of another's

function showLocalTimes(root) {
  const today = new Date().toDateString();
  for (const element of root.querySelectorAll("[datetime]")) {
    const time = new Date(element.getAttribute("datetime"));
    const day = Date.now() - time < 6 * 24 * 3600 * 1000 ? weekday : date;
    const prefix = time.toDateString() === today ? "" : `${day.format(time)}\u00a0`;
    element.textContent = prefix + clock.format(time);
  }
}

// Changes only what differs, so that focus and a half-made choice survive.
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = wanted.nodeValue;
    return;
  }
  if (old.open) wanted.open = true; // the user has unfolded it
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) old.setAttribute(name, value);
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  const children = [...wanted.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) patch(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  showLocalTimes(page);
  const fresh = [...page.querySelectorAll("[data-unanswered]")]
    .filter((row) => !byId(row.id)?.dataset.unanswered)
    .map((row) => row.dataset.unanswered);
  const focused = document.activeElement;
  const before = [...document.querySelectorAll(".actions")];
  patch(document.querySelector("main"), page.querySelector("main"));
  document.querySelectorAll(".actions").forEach((form, place) => {
    if (before[place] && before[place] !== form) displacedAt.set(form, Date.now());
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  if (fresh.length) byId("announcer").textContent = `Sepsis alert: ${fresh.join(", ")}`;
}

function showConnection(problem) {
  document.body.classList.toggle("offline", Boolean(problem));
  byId("connection").textContent = problem ? "✕ Not live" : "● Live";
  const text = problem ? `${problem} This page has not been updated since ${clock.format(heardAt)}.` : "";
  if (byId("offline").textContent !== text) byId("offline").textContent = text;
  byId("offline").hidden = !problem;
  if (problem) [document.title, etag] = ["Not live: Sepsis board", '""'];
}

async function poll() {
  try {
    const headers = { "If-None-Match": etag };
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(SILENCE_MS) });
    if (response.status === 401) return location.reload();
    if (response.ok) {
      const html = await response.text();
      // Rows must not move under a finger.
      if (Date.now() - pressedAt > 1500) {
        show(html);
        etag = response.headers.get("ETag") ?? '""';
      }
    } else if (response.status !== 304) {
      return showConnection((await response.json()).error);
    }
    heardAt = Date.now();
    showConnection("");
  } catch {
    showConnection("Connection lost. New alerts will not appear here.");
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function notify(text, failed) {
  clearTimeout(noticeTimer);
  byId("notice").textContent = text;
  byId("notice").className = failed ? "danger" : "";
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), failed ? 4 * NOTICE_MS : NOTICE_MS);
}

async function answer(form, button) {
  const fields = Object.fromEntries(new FormData(form));
  const body = JSON.stringify({ ...fields, action: button.value, by: byId("by")?.value ?? "" });
  const place = form.dataset.place;
  notify(`${place}: saving…`);
  try {
    const response = await fetch("/api/actions", { method: "POST", body, signal: AbortSignal.timeout(3 * SILENCE_MS) });
    const result = await response.json();
    if (!response.ok) notify(`${place}: ${result.error}`, true);
    else if (result.published) notify(`${place}: ${DONE[button.value]}.`);
    else notify(`${place}: saved, but the pager has not been told yet and may page again.`, true);
  } catch {
    notify(`${place}: no answer from the server, so this may not be saved. Try again.`, true);
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".actions")) return;
  event.preventDefault();
  answer(event.target, event.submitter);
});
// A tap that was already on its way must not silence the wrong patient's alert.
document.addEventListener("click", (event) => {
  const form = event.target.closest(".actions button")?.form;
  if (!event.detail || !(Date.now() - displacedAt.get(form) < REACTION_MS)) return;
  event.preventDefault();
  notify("The list has just moved. Check the bed, then press again.", true);
});
document.addEventListener("pointerdown", () => (pressedAt = Date.now()));
for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, () => (pressedAt = 0));
// A tablet that wakes must not pass off what it last showed as current.
document.addEventListener("visibilitychange", () => {
  if (Date.now() - heardAt > SILENCE_MS) showConnection("Reconnecting.");
});

if (byId("by")) {
  byId("by").parentElement.hidden = false;
  byId("by").value = sessionStorage.getItem("by") ?? "";
  byId("by").addEventListener("input", () => sessionStorage.setItem("by", byId("by").value));
}
showLocalTimes(document);
poll();
