// The page and its filters are in the fragment, `#/jobs?status=failed`, so any view can be linked.

import { parseQuery, queryString } from "./query.js";

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [page, id] = path.split("/");
  return { path, page, id, query: parseQuery(query) };
}

export const href = (path, query) => `#/${path}${queryString(query)}`;

/** This page, with some filters changed. */
export function hrefWith(changes) {
  const { path, query } = currentRoute();
  return href(path, { ...query, ...changes });
}

/** Changes filters without a step in the history, and goes back to the list's first page. */
export function setFilters(changes) {
  history.replaceState(null, "", hrefWith({ cursor: null, page: null, ...changes }));
  dispatchEvent(new Event("hashchange"));
}
