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
import { signInView } from "./sign-in.js";
import { hasToken, session, setToken } from "./token.js";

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
const signOut = document.getElementById("sign-out");
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const { path, query } = here();
  const [name, ...rest] = path.split("/");
  const [title, view] = VIEWS.get(name) ?? UNKNOWN;
  document.title = `${title} · Berth`;
  signOut.hidden = !hasToken();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  fill(main, view({ id: rest.join("/"), query, signal: leaving.signal }));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function askToSignIn({ detail: refusal }) {
  leaving.abort();
  document.title = "Sign in · Berth";
  fill(main, signInView(refusal));
  main.querySelector("input").focus();
}

addEventListener("hashchange", show);
session.addEventListener("change", show);
session.addEventListener("refused", askToSignIn);
signOut.addEventListener("click", () => setToken(null));
listenForKeys();
watchHealth();
show();
