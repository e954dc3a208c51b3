// Gives a chart's nearest value under a finger or a pointer.
import { localTime } from "./times.js";

const readout = document.getElementById("readout");

function show(event) {
  const chart = event.target.closest?.(".touchable");
  readout.hidden = !chart;
  if (!chart) return;
  const box = chart.getBoundingClientRect();
  const distance = ([across]) => Math.abs(box.left + (across / 100) * box.width - event.clientX);
  const nearest = JSON.parse(chart.dataset.values).reduce((a, b) => (distance(b) <= distance(a) ? b : a));
  const [across, seconds, text] = nearest;
  readout.textContent = `${text} at ${localTime(new Date(1000 * seconds))}`;
  const left = box.left + (across / 100) * box.width - readout.offsetWidth / 2;
  const room = document.documentElement.clientWidth - readout.offsetWidth - 4;
  readout.style.left = `${Math.max(4, Math.min(left, room))}px`;
  readout.style.top = `${box.top + scrollY - readout.offsetHeight}px`;
}

for (const type of ["pointerdown", "pointermove"]) document.addEventListener(type, show);
