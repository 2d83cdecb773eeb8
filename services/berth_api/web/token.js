// The reader's token. It goes in a header, never a cookie, so no other site or port can get it sent.
// It lasts as long as a tab of this page is open: a new tab asks the others for it.

const KEY = "berth-token";
const tabs = new BroadcastChannel(KEY);
let token = null;

try {
  token = sessionStorage.getItem(KEY);
} catch {
  // The browser denies storage, so a reload signs out.
}

/** Fires "change" when the token does, and "refused" when the api turns it down. */
export const session = new EventTarget();

export const hasToken = () => token !== null;
export const authorization = (given = token) => (given ? { Authorization: `Bearer ${given}` } : {});

function keep(next) {
  if (next === token) return;
  token = next;
  try {
    if (token) sessionStorage.setItem(KEY, token);
    else sessionStorage.removeItem(KEY);
  } catch {
    // As above.
  }
  session.dispatchEvent(new Event("change"));
}

/** For every tab. Null signs out. */
export function setToken(next) {
  keep(next);
  tabs.postMessage({ token });
}

tabs.onmessage = ({ data }) => {
  if ("token" in data) keep(data.token);
  else if (token) tabs.postMessage({ token });
};
if (!token) tabs.postMessage({});
