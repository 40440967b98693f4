import { h } from "../core/dom.js";
import { href } from "../core/route.js";
import { AS_TYPED, field } from "./filters.js";

function onsubmit(event) {
  event.preventDefault();
  location.hash = href("why", Object.fromEntries(new FormData(event.target)));
  dispatchEvent(new Event("acted"));
}

export function whyForm(listeners, { listener, path }) {
  const options = listeners.map(({ name }) => h("option", { key: name, value: name }, name));
  const text = { name: "path", value: path, required: true, placeholder: "orders_0412.csv" };
  return h(
    "form.padded",
    { onsubmit },
    h(
      "div.filters",
      field("Listener", h("select", { name: "listener", value: listener }, options)),
      field("File", h("input", { ...text, ...AS_TYPED }), "wide"),
      h("button.primary", "Explain"),
    ),
    h("p.note", "Give the file's path below the listener's source, or its whole URL."),
  );
}
