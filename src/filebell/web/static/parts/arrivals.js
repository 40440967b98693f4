// A bar for each hour, the present one last.

import { h } from "../core/dom.js";
import { count, minute, number, sum } from "../core/format.js";

const [STEP, HEIGHT, HOUR] = [5, 26, 3_600_000];

export const hourLabels = (since) =>
  Array.from({ length: 24 }, (_, index) => minute(Date.parse(since) + index * HOUR));

export function arrivalsChart(hours, labels) {
  const [most, total] = [Math.max(1, ...hours), sum(hours)];
  const bar = (amount, index) => {
    const height = amount ? 3 + (amount / most) * (HEIGHT - 3) : 1.5;
    const shape = { x: index * STEP, y: HEIGHT - height, width: STEP - 1.5, height, rx: 1 };
    const title = h("title", `${count(amount, "file")} in the hour from ${labels[index]}`);
    return h("rect", { ...shape, class: !amount && "none" }, title);
  };
  const label = `${count(total, "arrival")} in ${hours.length} hours, ${hours.at(-1)} in this one`;
  const picture = {
    viewBox: `0 0 ${hours.length * STEP} ${HEIGHT}`,
    role: "img",
    "aria-label": label,
  };
  return h(
    "div.arrivals",
    h("svg", picture, hours.map(bar)),
    h("span.number", { class: !total && "muted" }, number(total)),
  );
}
