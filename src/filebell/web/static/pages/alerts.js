import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { ALERT_KINDS, alertList } from "../parts/alert-list.js";
import { card, empty, heading, link } from "../parts/basics.js";
import { filters, noMatch, segments, select } from "../parts/filters.js";
import { PAGE_SIZE, cursorPager } from "../parts/lists.js";

export const title = "Alerts";

export function load({ query: { show, kind, cursor } }) {
  return get("alerts", {
    status: show === "all" ? null : show || "open",
    kind,
    cursor,
    limit: PAGE_SIZE,
  });
}

export function view({ overview, query, data, problem }) {
  const states = [
    ["", "Open", overview.open_alerts],
    ["resolved", "Resolved"],
    ["all", "All"],
  ];
  const kinds = [["", "Any kind"], ...Object.entries(ALERT_KINDS)];
  const tools = filters(
    segments(query, "show", "Status", states),
    h("label.field.last", h("span.unseen", "Kind"), select(query, "kind", kinds)),
  );
  return [
    heading("Alerts", "An alert resolves itself when its cause has gone."),
    problem,
    card(null, tools, data && [list(data.items, query, overview), cursorPager(data, query)]),
  ];
}

function list(alerts, query, overview) {
  if (alerts.length) return alertList(alerts, overview, { isWhole: true });
  if (Object.keys(query).length) return noMatch("alerts", "alerts");
  const past = link("See the resolved ones", "alerts", { show: "resolved" });
  return empty("No open alerts", "There is nothing to do. ", past, ".");
}
