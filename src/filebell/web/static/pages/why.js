import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { card, code, heading, link, notice, prose } from "../parts/basics.js";
import { noListeners } from "../parts/listeners.js";
import { whyForm } from "../parts/why-form.js";

export const title = "Why?";

const VERDICTS = {
  ignored: ["idle", "The listener's rules leave it out"],
  absent: ["warn", "It has not arrived"],
  unseen: ["warn", "No scan has seen it yet"],
  held: ["warn", "It is being held"],
  indicator: ["idle", "It is an indicator"],
  baseline: ["idle", "It was passed over"],
  muted: ["idle", "This kind of event is turned off"],
  reported: ["good", "It was picked up"],
  deleted: ["idle", "It was deleted"],
};

export function load({ query: { listener, path } }) {
  return listener && path ? get(`listeners/${encodeURIComponent(listener)}/why`, { path }) : null;
}

/** An answer may cost a login at a partner's server, which must not happen every second. */
export function rest({ query }, { listeners }) {
  const asked = query.path && listeners.find(({ name }) => name === query.listener);
  return asked && !asked.url.startsWith("file:") ? 30_000 : 0;
}

export function view({ overview: { listeners }, query, data, problem }) {
  return [
    heading(
      "Why was this file not picked up?",
      "Where one file stands, and which rule or missing file holds it.",
    ),
    card(null, null, listeners.length ? whyForm(listeners, query) : noListeners()),
    h("div", { "aria-live": "polite" }, problem || (data && answer(data))),
  ];
}

function answer({ listener, path, status, rule, message, jobs }) {
  const [tone, verdict] = VERDICTS[status] ?? ["idle", status];
  const links = [
    ...jobs.map((id) => link(`Open job ${id}`, `jobs/${id}`)),
    link("Look for it in the transfer log", "transfers", { listener, name: path }),
  ];
  return notice(
    tone,
    [verdict, rule && [" (", code(rule), ")"]],
    prose(message),
    links.map((each, index) => [index > 0 && " · ", each]),
  );
}
