// Building blocks. Every string becomes a text node or an attribute's value, never markup.

// Control and direction characters could hide or reorder the text around them.
const UNPRINTABLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const printable = (value) =>
  String(value).replace(UNPRINTABLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

const absent = (value) => value === null || value === undefined || value === false;

/** Replaces the children. Arrays are flattened, and null, undefined and false left out. */
export function fill(parent, ...children) {
  const present = children.flat(Infinity).filter((child) => !absent(child));
  parent.replaceChildren(...present.map((c) => (c instanceof Node ? c : printable(c))));
  return parent;
}

/** `el("a.quiet", { href, onclick }, "text")`. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (absent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : printable(value));
  }
  return fill(element, children);
}

/** Like `fill`, but the focus moves to the link with the same address, or button of that name. */
export function refill(parent, ...children) {
  const identity = (control) => control.href || control.name;
  const focused = parent.contains(document.activeElement) && identity(document.activeElement);
  fill(parent, children);
  if (!focused) return;
  const same = [...parent.querySelectorAll("a, button")].find((c) => identity(c) === focused);
  same?.focus({ preventScroll: true });
}

/** `columns` pairs each heading with the classes of its column, such as ".number". */
export function table(label, columns, body) {
  const heads = columns.map(([name, classes]) => el(`th${classes}`, { scope: "col" }, name));
  return el(
    "table",
    { "aria-label": label },
    el("thead", {}, el("tr", {}, heads)),
    Array.isArray(body) ? el("tbody", {}, body) : body,
  );
}

export const section = (title, ...children) => el("section", {}, el("h2", {}, title), children);

/** A list of terms and values. Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => !absent(value));
  return el(
    "dl.facts",
    {},
    given.map(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]),
  );
}

export const state = (kind, text = kind) => el("span.state", { "data-state": kind }, text);
export const notice = (...children) => el("p.notice", { role: "status" }, children);
export const problem = (message) => el("p.problem", { role: "alert" }, message);
export const percent = (fraction) => `${100 * fraction}%`;
