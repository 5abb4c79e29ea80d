import { html } from "../dom.js";
import { failure } from "../parts.js";
import { refresh } from "../route.js";

export function loginForm(signIn) {
  async function onsubmit(event) {
    event.preventDefault();
    const form = event.target;
    try {
      await signIn(form.elements.token.value.trim());
      refresh();
    } catch (error) {
      form.querySelector(".problem").replaceChildren(failure(error.message));
      form.elements.token.select();
    }
  }
  const token = html("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  return html(
    "form.card.login",
    { onsubmit, method: "post" },
    html("h1", "Sign in"),
    html("p.about", "Use your team's token, or the value of ", html("code", "METAMESH_TOKEN"), "."),
    html("label.field", "Token", token),
    html("div.problem"),
    html("button.button.primary", "Sign in"),
  );
}
