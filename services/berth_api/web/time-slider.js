// Chooses a moment of the history. Its right end is "now", which keeps moving.

import { el, fill } from "./dom.js";
import { dayAndTime, iso } from "./format.js";

const STEPS = 200;

/** `onchange` gets a time as text, or null for now. */
export function timeSlider(onchange) {
  const input = el("input", {
    type: "range",
    max: STEPS,
    value: STEPS,
    disabled: true,
    "aria-label": "Time",
  });
  const [start, shown] = [el("span.quiet"), el("output", { "aria-live": "off" })];
  let span = null;
  let dragging = false;

  function label(at) {
    input.ariaValueText = at ? `${dayAndTime(at)} UTC` : "Now";
    fill(shown, input.ariaValueText);
  }

  function moveTo(step) {
    if (!span) return;
    input.value = step;
    const share = input.valueAsNumber / STEPS;
    const at = share < 1 ? iso(span.first + share * span.length) : null;
    label(at);
    onchange(at);
  }

  const stepper = (text, key, step) =>
    el("button", { "data-key": key, onclick: () => moveTo(input.valueAsNumber + step) }, text);
  input.addEventListener("input", () => moveTo(input.valueAsNumber));
  input.addEventListener("pointerdown", () => (dragging = true));
  input.addEventListener("pointerup", () => (dragging = false));
  input.addEventListener("pointercancel", () => (dragging = false));
  const now = el("button", { onclick: () => onchange(null) }, "Now");

  return {
    element: el(
      "div.slider",
      {},
      start,
      input,
      shown,
      stepper("Earlier", "[", -5),
      stepper("Later", "]", 5),
      now,
    ),

    /** Takes an answer of /v1/nodes. In the past the scale stands still, so that steps can be undone. */
    show({ at, earliest, latest }, live) {
      input.disabled = !earliest;
      if (!earliest || dragging) return;
      // Dates drop the microseconds, which would put the first step before the history.
      const first = Date.parse(earliest) + 1;
      if (live || !span) span = { first, length: Date.parse(latest) - first };
      input.value = live
        ? STEPS
        : Math.min(STEPS - 1, Math.round((STEPS * (Date.parse(at) - first)) / span.length));
      fill(start, dayAndTime(first));
      label(live ? null : at);
    },
  };
}
