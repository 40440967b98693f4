// The running services, and what each holds.

import { h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { ago, badge, card, code, empty, link, note } from "./basics.js";

const MOST_NAMES = 8;

export function nodesCard(nodes) {
  const none = empty("No node is running", "Start one with ", code("filebell run"), ".");
  return card("Nodes", null, nodes.length ? h("ul.rows", nodes.map(row)) : none);
}

function row({ name, host, pid, labels, started, listeners, jobs }) {
  const more = listeners.length - MOST_NAMES;

  return h(
    "li.node",
    { key: name },
    h(
      "div",
      h("strong", { title: name }, host),
      h("span.muted", ` holds ${count(listeners.length, "listener")} and ${count(jobs, "job")}`),
      note(
        `Process ${pid}, started `,
        ago(started),
        labels.length > 0 && ` · ${labels.join(", ")}`,
      ),
    ),
    h(
      "div.badges",
      listeners.slice(0, MOST_NAMES).map((listener) => badge("idle", listener)),
      more > 0 && link(`and ${number(more)} more`, "", { q: name }),
    ),
  );
}
