// A chart for each resource: what was allocatable, requested, used and stranded.

import { el, notice } from "./dom.js";
import { amount, dayAndTime } from "./format.js";

const SVG = "http://www.w3.org/2000/svg";
const SIZE = 100;
const SERIES = {
  allocatable: "allocatable",
  requested: "requested",
  used: "used",
  stranded: "stranded",
  largest_pod: "largest pod",
};

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** The line breaks where there is no value. */
function outline(values, top) {
  const step = (value, index) => {
    const [x, y] = [(SIZE * index) / (values.length - 1), SIZE * (1 - value / top)];
    return `${(values[index - 1] ?? null) === null ? `M${x} ${y}` : ""}L${x} ${y}`;
  };
  return values.map((value, index) => (value === null ? "" : step(value, index))).join("");
}

function chart(resource, points) {
  const valuesOf = (key) => points.map((point) => point.resources?.[resource]?.[key] ?? null);
  const series = Object.keys(SERIES)
    .map((key) => [key, valuesOf(key)])
    .filter(([, values]) => values.some((value) => value !== null));
  const top = Math.max(1, ...series.flatMap(([, values]) => values));
  const lines = series.map(([key, values]) => shape("path", { d: outline(values, top), "data-series": key }));
  const cursor = shape("line", { y1: 0, y2: SIZE });
  const frame = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" };
  const plot = shape("svg", { ...frame, "aria-label": `${resource} over time` }, cursor, ...lines);
  const figures = series.map(() => el("span"));
  const time = el("span.quiet");

  function readAt(index) {
    series.forEach(([, values], row) => {
      figures[row].textContent = values[index] === null ? "-" : amount(resource, values[index]);
    });
    time.textContent = `${dayAndTime(points[index].time)} UTC`;
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, (SIZE * index) / (points.length - 1));
  }

  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    readAt(Math.round(Math.min(Math.max((clientX - left) / width, 0), 1) * (points.length - 1)));
  };
  plot.onpointerleave = () => readAt(points.length - 1);
  readAt(points.length - 1);
  return el(
    "figure.chart",
    {},
    el("figcaption", {}, resource, el("span.quiet", {}, `0 to ${amount(resource, top)}`)),
    plot,
    el("div.axis", {}, el("span.quiet", {}, dayAndTime(points[0].time)), time),
    el("ul", {}, series.map(([key], row) => el("li", { "data-series": key }, SERIES[key], " ", figures[row]))),
  );
}

export function trendCharts(points) {
  const isCharted = ([name, { requested }]) => /^(cpu|memory)$/.test(name) || (requested && name.includes("."));
  const entries = points.flatMap((point) => Object.entries(point.resources ?? {}));
  const names = [...new Set(entries.filter(isCharted).map(([name]) => name))];
  return names.length ? names.map((name) => chart(name, points)) : notice("The history holds no such nodes in this range.");
}
