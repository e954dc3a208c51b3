// Times in the reader's own zone.
export const clock = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const date = new Intl.DateTimeFormat([], { day: "numeric", month: "short" });
const weekday = new Intl.DateTimeFormat([], { weekday: "short" });

export function localTime(time) {
  if (time.toDateString() === new Date().toDateString()) return clock.format(time);
  const day = Date.now() - time < 6 * 24 * 3600 * 1000 ? weekday : date;
  return `${day.format(time)}\u00a0${clock.format(time)}`;
}

export function showLocalTimes(root) {
  for (const element of root.querySelectorAll("[datetime]")) {
    element.textContent = localTime(new Date(element.getAttribute("datetime")));
  }
}
