import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, count, duration } from "../core/format.js";
import {
  ahead,
  at,
  card,
  code,
  empty,
  heading,
  link,
  note,
  nothing,
  plainLink,
  status,
} from "../parts/basics.js";
import { filters, noMatch, segments, select } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { PAGE_SIZE, cursorPager, paged, table } from "../parts/lists.js";

export const title = "Deliveries";

const OUTCOMES = {
  on_time: ["good", "On time", "check"],
  late: ["warn", "Late", "clock"],
  missing: ["bad", "Missing", "cross"],
};
const FEEDS_A_PAGE = 10;
const RECENT = 12;

export async function load({ query }) {
  const { about, outcome, cursor } = query;
  const past = await get("deliveries", { about, outcome, cursor, limit: PAGE_SIZE });
  // By name, so that rows keep their places as deadlines pass.
  const all = past.upcoming.toSorted((a, b) => a.about.localeCompare(b.about));
  const [feeds, pager] = paged(all, query, "page", FEEDS_A_PAGE);
  return { past, all, feeds: await Promise.all(feeds.map(withRecent)), pager };
}

async function withRecent(feed) {
  const { items } = await get("deliveries", { about: feed.about, limit: RECENT });
  return { ...feed, recent: items.filter(({ scope }) => scope === feed.scope).reverse() };
}

export function view({ query, data, problem }) {
  const lead = "Files and jobs that are due by a deadline, and whether they made it.";
  const top = [heading("Expected deliveries", lead), problem];
  if (!data) return top;
  const { past, all, feeds, pager } = data;
  if (!all.length && !past.items.length && !query.about) return [top, nothingExpected()];
  const names = [["", "All feeds"], ...all.map(({ about }) => [about, about])];
  const outcomes = Object.entries(OUTCOMES).map(([name, [, label]]) => [name, label]);
  const tools = filters(
    segments(query, "outcome", "Outcome", [["", "All"], ...outcomes]),
    h("label.field", h("span.unseen", "Feed"), select(query, "about", names)),
  );
  const everyFeed = query.about && link("All feeds", "deliveries");
  return [
    top,
    feeds.length > 0 && card("Feeds", everyFeed, table(FEEDS, feeds, nameOf), pager),
    card("Past deadlines", tools, history(past.items, query), cursorPager(past, query)),
  ];
}

const nameOf = ({ scope, about }) => `${scope} ${about}`;
const unit = ({ scope }) => (scope === "flow" ? "job" : "file");
const verdict = ({ outcome }) => status(...OUTCOMES[outcome]);

function feedLink({ scope, about }) {
  return plainLink(about, scope === "flow" ? "jobs" : "transfers", { [scope]: about });
}

const FEEDS = [
  ["Feed", "lead", (feed) => [feedLink(feed), note(`Expects ${count(feed.expected, unit(feed))}`)]],
  ["Last deadline", "broad", ({ recent }) => (recent.length ? verdict(recent.at(-1)) : nothing())],
  ["Next deadline", "broad", ({ due }) => [at(due), note(ahead(due))]],
  ["Recent, oldest first", "strip", ({ recent }) => strip(recent)],
];

function strip(recent) {
  if (!recent.length) return h("span.muted", "None has passed yet");
  const mark = ({ due, outcome }) => {
    const [tone, label, picture] = OUTCOMES[outcome];
    const words = `${clock(due)}: ${label}`;
    return h("li", { key: due, class: tone, title: words }, icon(picture), h("span.unseen", words));
  };
  return h("ol.outcomes", recent.map(mark));
}

const PAST = [
  ["Deadline", "broad", ({ due }) => at(due)],
  ["Feed", "lead", feedLink],
  ["Outcome", "broad", verdict],
  ["What came", "strip", whatCame],
];

function whatCame(delivery) {
  const { on_time: onTime, late, expected, due, completed_at: completed } = delivery;
  if (onTime >= expected) return count(onTime, unit(delivery));
  if (!completed) return `${onTime + late} of ${count(expected, unit(delivery))}`;
  const delay = duration((Date.parse(completed) - Date.parse(due)) / 1000);
  return `${count(late, unit(delivery))} came ${delay} late`;
}

function history(deadlines, query) {
  if (deadlines.length)
    return table(PAST, deadlines, (row) => `${nameOf(row)} ${row.due}`, { isLog: true });
  if (query.outcome || query.cursor) return noMatch("deadlines", "deliveries");
  return empty("No deadline has passed yet", "Each is listed here as it passes.");
}

function nothingExpected() {
  const example = code('expect = { by = "0 6 * * MON-FRI" }');
  const advice = ["To hear when a file does not come, give its listener ", example, "."];
  return card(null, null, empty("Nothing is expected yet", advice));
}
