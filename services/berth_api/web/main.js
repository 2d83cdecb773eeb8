// Shows the view that the URL names.

import { here } from "./address.js";
import { decisionView, podView } from "./decision.js";
import { fill, problem } from "./dom.js";
import { feedView } from "./feed.js";
import { watchHealth } from "./health.js";
import { historyView } from "./history.js";
import { listenForKeys } from "./keys.js";
import { nodesView } from "./nodes.js";
import { pendingView } from "./pending.js";

// A view returns its elements, and stops all its work when `signal` aborts.
const VIEWS = new Map([
  ["", ["Feed", feedView]],
  ["history", ["History", historyView]],
  ["pending", ["Pending", pendingView]],
  ["nodes", ["Nodes", nodesView]],
  ["decisions", ["Decision", decisionView]],
  ["pods", ["Pod", podView]],
]);
const UNKNOWN = ["Not found", () => problem("There is no such view.")];

const main = document.querySelector("main");
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const { path, query } = here();
  const [name, ...rest] = path.split("/");
  const [title, view] = VIEWS.get(name) ?? UNKNOWN;
  document.title = `${title} · Berth`;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  fill(main, view({ id: rest.join("/"), query, signal: leaving.signal }));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
listenForKeys();
watchHealth();
show();
