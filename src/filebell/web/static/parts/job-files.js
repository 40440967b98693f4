// A job's files, and where each now is.

import { h } from "../core/dom.js";
import { size } from "../core/format.js";
import { at, badge, card, code, fileName, note, plainLink } from "./basics.js";
import { paged } from "./lists.js";

export function filesCard(job, query) {
  if (!job.files.length) return null;
  const memberOf = new Map(
    Object.entries(job.members ?? {}).flatMap(([name, files]) =>
      files.map(({ url }) => [url, name]),
    ),
  );
  const all = job.files.map((file, index) => [file, job.events[index], memberOf.get(file.url)]);
  const [rows, pager] = paged(all, query, "page", 25);
  return card(
    "Files",
    null,
    h(
      "ul.rows",
      rows.map((each) => row(...each)),
    ),
    pager,
  );
}

function row(file, { listener, kind, time, file: original }, member) {
  const isMoved = file.url !== original.url;
  return h(
    "li.file",
    h(
      "div",
      h("strong", plainLink(fileName(file.path), "why", { listener, path: file.path })),
      member && badge("idle", member),
      note(`${size(file.size)} · ${kind} at `, at(time)),
    ),
    note(isMoved ? "Now at " : "At ", code(file.url)),
    isMoved && note("Came from ", code(original.url)),
  );
}
