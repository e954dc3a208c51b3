// Calls attention to a new alert: a sound, a notification, and words for a screen reader.
const REPEAT_MS = 60_000;
const REPEATS = 10;

const button = document.getElementById("alarms");
const audio = new AudioContext();
let known;
let notification;
let repeatsLeft = 0;
let soundedAt = 0;

function sound() {
  soundedAt = Date.now();
  if (audio.state !== "running") return;
  [880, 660, 880].forEach((frequency, n) => {
    const start = audio.currentTime + 0.3 * n;
    const tone = new OscillatorNode(audio, { frequency, type: "triangle" });
    const volume = new GainNode(audio);
    volume.gain.setValueAtTime(0.6, start).exponentialRampToValueAtTime(0.01, start + 0.25);
    tone.connect(volume).connect(audio.destination);
    tone.start(start);
    tone.stop(start + 0.25);
  });
}

function notify(place, href) {
  if (window.Notification?.permission !== "granted") return;
  try {
    notification?.close();
    notification = new Notification("Sepsis alert", { body: place, requireInteraction: true });
    notification.onclick = () => {
      window.focus();
      location.href = href;
    };
  } catch {
    // Phones allow notifications only from a service worker. The sound and the bar remain.
  }
}

// Call with the bar each time that it changes.
export function noteAlerts(bar) {
  const alerts = new Set(bar.dataset.alerts.split(" ").filter(Boolean));
  if (known && [...alerts].some((alert) => !known.has(alert))) {
    const place = bar.querySelector("#newest").textContent;
    document.getElementById("announcer").textContent = `Sepsis alert: ${place}`;
    repeatsLeft = REPEATS;
    sound();
    notify(place, bar.querySelector("a").href);
  } else if (!alerts.size) {
    repeatsLeft = 0;
    notification?.close();
  }
  known = alerts;
}

export function repeatSound() {
  if (!repeatsLeft || Date.now() - soundedAt < REPEAT_MS) return;
  repeatsLeft -= 1;
  sound();
}

// A browser gives sound and notifications only once someone has pressed something.
function showReadiness() {
  const isReady = audio.state === "running" && window.Notification?.permission !== "default";
  button.textContent = isReady ? "Test the sound" : "Turn on alarms";
  button.className = isReady ? "" : "wanted";
}

button.addEventListener("click", async () => {
  const asking = window.Notification?.requestPermission();
  await audio.resume();
  sound();
  await asking;
  showReadiness();
});
for (const type of ["click", "keydown"]) document.addEventListener(type, () => audio.resume());
audio.addEventListener("statechange", showReadiness);
button.hidden = false;
showReadiness();
