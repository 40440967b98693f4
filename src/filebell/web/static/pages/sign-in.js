import { h } from "../core/dom.js";
import { tokenIn } from "../core/token.js";
import { code, notice } from "../parts/basics.js";
import { field } from "../parts/filters.js";

export function signIn(session) {
  const onsubmit = (event) => {
    event.preventDefault();
    session.signIn(tokenIn(event.target.querySelector("input").value));
  };
  return h(
    "form.card.padded.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    session.isRefused &&
      notice("bad", "The token was not accepted", "It may have changed. Use the current one."),
    h(
      "p.muted",
      ["Open the link that ", code("filebell run"), " prints as it starts, or paste the "],
      [code("token"), " or ", code("read_token"), " from the config's ", code("[http]"), " table."],
    ),
    field(
      "Token",
      h("input", {
        type: "password",
        autocomplete: "current-password",
        required: true,
        autofocus: true,
      }),
    ),
    h("button.primary", "Sign in"),
  );
}
