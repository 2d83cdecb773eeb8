// Shows the view that the URL names.

import { access, learnAccess, namespaceForm } from "./access.js";
import { here, remember } from "./address.js";
import { capacityView } from "./capacity.js";
import { decisionView, podView } from "./decision.js";
import { el, fill, problem } from "./dom.js";
import { feedView } from "./feed.js";
import { watchHealth } from "./health.js";
import { historyView } from "./history.js";
import { listenForKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { nodesView } from "./nodes.js";
import { pendingView } from "./pending.js";
import { keepScroll } from "./scroll.js";
import { signInView } from "./sign-in.js";
import { hasToken, session, setToken } from "./token.js";

// A view returns its elements, and stops all its work when `signal` aborts.
const VIEWS = new Map([
  ["", { title: "Feed", view: feedView, byNamespace: true }],
  ["history", { title: "History", view: historyView, byNamespace: true }],
  ["pending", { title: "Pending", view: pendingView, byNamespace: true }],
  ["nodes", { title: "Nodes", view: nodesView, clusterWide: true }],
  ["capacity", { title: "Capacity", view: capacityView, clusterWide: true }],
  ["decisions", { title: "Decision", view: decisionView }],
  ["pods", { title: "Pod", view: podView }],
]);
const UNKNOWN = { title: "Not found", view: () => problem("There is no such view.") };
const CLOSED = "This view shows every namespace, so it needs a ClusterRoleBinding to berth-reader.";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let leaving = new AbortController();

/** The namespace that an address is about, if any. */
function namespaceOf(name, id, query) {
  const pod = name === "pods" ? id : query.pod;
  return (query.namespace || (pod?.includes("/") && pod.split("/")[0]) || "").toLowerCase();
}

function awaitAccess(namespace, signal) {
  const target = el("div");
  const loader = new Loader({ target, signal, fetch: () => learnAccess(namespace, signal), show });
  loader.load();
  return [loader.alert, target];
}

function content({ view, byNamespace, clusterWide }, name, id, query, signal) {
  const namespace = namespaceOf(name, id, query);
  if (!access.known) return awaitAccess(namespace, signal);
  if (access.clusterWide) return view({ id, query, signal });
  if (clusterWide) return problem(CLOSED);
  access.namespace = namespace || access.namespace;
  if (!byNamespace) return view({ id, query, signal });
  if (!access.namespace) return namespaceForm();
  remember({ namespace: access.namespace });
  return view({ id, query: here().query, signal });
}

function show() {
  leaving.abort();
  leaving = new AbortController();
  const { path, query } = here();
  const [name, ...rest] = path.split("/");
  const found = VIEWS.get(name) ?? UNKNOWN;
  document.title = `${found.title} · Berth`;
  signOut.hidden = !hasToken();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    link.hidden = Boolean(VIEWS.get(link.hash.slice(2)).clusterWide) && !access.clusterWide;
  }
  keepScroll(main, leaving.signal);
  fill(main, content(found, name, rest.join("/"), query, leaving.signal));
  main.focus({ preventScroll: true });
}

function askToSignIn({ detail: refusal }) {
  leaving.abort();
  document.title = "Sign in · Berth";
  fill(main, signInView(refusal));
  main.querySelector("input").focus();
}

addEventListener("hashchange", show);
session.addEventListener("change", () => {
  Object.assign(access, { known: false, clusterWide: false });
  show();
});
session.addEventListener("refused", askToSignIn);
signOut.addEventListener("click", () => setToken(null));
listenForKeys();
watchHealth();
show();
