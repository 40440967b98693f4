import { get } from "../core/api.js";
import { capital, size } from "../core/format.js";
import { at, card, empty, fileName, heading, link, plainLink, status } from "../parts/basics.js";
import { field, filters, input, named, noMatch, select } from "../parts/filters.js";
import { PAGE_SIZE, cursorPager, table } from "../parts/lists.js";

export const title = "Transfers";

const MOST_REQUESTS = 20;
const TONES = { arrived: "good", updated: "busy", deleted: "idle" };
const KINDS = [["", "Any kind"], ...Object.keys(TONES).map((kind) => [kind, capital(kind)])];
const PERIODS = [
  ["", "Any time"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["custom", "Between…"],
];

const instant = (local) => (local ? new Date(local).toJSON() : null);

export function load({ query: { name, listener, kind, period, from, to, cursor } }) {
  const times =
    period === "custom" ? { since: instant(from), until: instant(to) } : { since: period };
  return search({ name: name?.trim(), listener, kind, ...times, order: "newest" }, cursor);
}

/** One request looks through only a stretch of the log, so a rare name takes several. */
async function search(wanted, next) {
  const items = [];
  for (let round = 0; round < MOST_REQUESTS; round += 1) {
    const page = await get("events", { ...wanted, cursor: next, limit: PAGE_SIZE - items.length });
    items.push(...page.items);
    next = page.next;
    if (!next || items.length === PAGE_SIZE) break;
  }
  return { items, next };
}

const COLUMNS = [
  ["Time", "broad", (event) => at(event.time)],
  ["Kind", "medium", (event) => status(TONES[event.kind], capital(event.kind))],
  [
    "File",
    "lead",
    ({ listener, file: { path } }) => plainLink(fileName(path), "why", { listener, path }),
  ],
  ["Listener", "broad", (event) => event.listener],
  ["Size", "medium number", ({ file }) => size(file.size)],
];

export function view({ overview, query, data, problem }) {
  const time = (label, name) =>
    query.period === "custom" &&
    field(label, input(query, name, { type: "datetime-local" }), "wide");
  const tools = filters(
    field("File name", input(query, "name", { placeholder: "Any part of the path" }), "wide"),
    field("Listener", select(query, "listener", named("All listeners", overview.listeners))),
    field("Kind", select(query, "kind", KINDS)),
    field("Time", select(query, "period", PERIODS)),
    time("From", "from"),
    time("To", "to"),
  );
  return [
    heading(
      "Transfer log",
      "Every file that arrived, changed or vanished. Choose one to see what became of it.",
    ),
    problem,
    card(null, tools, data && [list(data, query), cursorPager(data, query)]),
  ];
}

function list({ items: events, next }, query) {
  if (events.length) return table(COLUMNS, events, (event) => event.id, { isLog: true });
  if (next) return empty("Nothing in this stretch of the log", "Choose Older to search on.");
  const ask = link("ask why it was not picked up", "why", {
    listener: query.listener,
    path: query.name,
  });
  if (query.name) return empty("No files match", "If the file should be here, ", ask, ".");
  if (Object.keys(query).length) return noMatch("files", "transfers");
  return empty("No files yet", "Put a file where a listener looks. If you did, ", ask, ".");
}
