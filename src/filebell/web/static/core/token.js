// The token comes in the link's fragment, which is sent to no server. It is kept for this origin
// alone, and never in a cookie, so another site's requests cannot carry it.

import { recall, remember } from "./storage.js";

let current = recall("token");

export const token = () => current;

export function setToken(value) {
  current = value;
  remember("token", value);
}

/** People paste the token, or the whole link that holds it. */
export function tokenIn(text) {
  const [, linked] = text.trim().match(/#token=(.*)$/) ?? [];
  try {
    return linked === undefined ? text.trim() : decodeURIComponent(linked);
  } catch {
    return linked;
  }
}

export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  setToken(tokenIn(location.hash));
  history.replaceState(null, "", "#/");
  return true;
}
