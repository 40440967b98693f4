// The page and its filters are in the fragment, `#/jobs?status=failed`, so any view can be linked.

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [page, id] = path.split("/");
  return { path, page, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Leaves out what is empty. */
export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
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
