// Keeps a server-rendered page up to date, and says so plainly when it cannot.
import { noteAlerts, repeatSound } from "./alarm.js";
import { isHeld, keepingTrack } from "./answers.js";
import { patch } from "./patch.js";
import "./readout.js";
import { clock, showLocalTimes } from "./times.js";

const SILENCE_MS = 5000;

const byId = (id) => document.getElementById(id);
let etag = '""';
let heardAt = Date.now();
let isPolling = false;
let unshown; // the newest page, while a finger keeps its list from being shown

// The bar and the tab change at once, since neither moves anything.
function take(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  showLocalTimes(page);
  for (const id of ["alarm", "icon", "who"]) if (byId(id)) patch(byId(id), page.getElementById(id));
  document.title = page.title;
  noteAlerts(byId("alarm"));
  unshown = page;
}

function showRest() {
  if (!unshown || isHeld()) return;
  const focused = document.activeElement;
  keepingTrack(() => {
    for (const part of ["#banners", "main"]) patch(document.querySelector(part), unshown.querySelector(part));
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  unshown = undefined;
}

function showConnection(problem) {
  const trouble = problem ? "Not live" : byId("alarm").dataset.trouble;
  byId("connection").textContent = trouble ? `✕ ${trouble}` : "● Live";
  byId("connection").className = trouble ? "trouble" : "";
  const text = problem ? `${problem} This page has not been updated since ${clock.format(heardAt)}.` : "";
  if (problem) [document.title, etag] = ["Not live: Sepsis board", '""'];
  if (byId("offline").textContent === text || isHeld()) return;
  keepingTrack(() => {
    document.body.classList.toggle("offline", Boolean(problem));
    byId("offline").textContent = text;
    byId("offline").hidden = !problem;
  });
}

async function poll() {
  try {
    const headers = { "If-None-Match": etag };
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(SILENCE_MS) });
    // Whoever may no longer see this page must not be left with its last state.
    if ([401, 403, 404].includes(response.status)) return location.reload();
    if (response.ok) {
      take(await response.text());
      etag = response.headers.get("ETag") ?? '""';
    } else if (response.status !== 304) {
      return showConnection((await response.json()).error ?? "The server has failed.");
    }
    heardAt = Date.now();
    showRest();
    showConnection("");
  } catch {
    showConnection("Connection lost. New alerts will not appear here.");
  }
}

async function tick() {
  repeatSound();
  if (isPolling) return;
  isPolling = true;
  await poll();
  isPolling = false;
}

// A tablet that wakes must not pass off what it last showed as current.
document.addEventListener("visibilitychange", () => {
  if (Date.now() - heardAt > SILENCE_MS) showConnection("Reconnecting.");
});
// A browser does not freeze a background tab that holds a lock.
navigator.locks?.request("board", { mode: "shared" }, () => new Promise(() => {}));

showLocalTimes(document);
noteAlerts(byId("alarm"));
new Worker("/static/tick.js").onmessage = tick;
tick();
