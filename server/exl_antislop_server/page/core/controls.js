// Ties buttons, keys and fields to the state.

import { $, put } from "./dom.js";
import { changed, complain, draw, onDraw, state } from "./state.js";

/** What a button does. One that cannot be used is marked, not disabled, so that it keeps the focus. */
export function command(button, run, isEnabled = () => true) {
  const node = typeof button === "string" ? $(button) : button;
  node.onclick = async () => {
    try {
      if (!isEnabled()) return;
      const running = run();
      draw(); // the next key may come before the next frame, and would edit text that is no longer there
      await running;
    } catch (error) {
      complain(error);
    }
  };
  const drawButton = () => put(node, "ariaDisabled", String(!isEnabled()));
  if (typeof button === "string") onDraw(drawButton);
  return drawButton;
}

export function keysOf(event) {
  const held = [(event.ctrlKey || event.metaKey) && "Control", event.altKey && "Alt", event.shiftKey && "Shift"];
  const key = event.key?.length === 1 ? event.key.toUpperCase() : event.key;
  return [...held.filter(Boolean), key].join("+");
}

/** A key presses the button of the open tab that names it in `aria-keyshortcuts`. */
export function listenToKeys() {
  const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const keys = (button) => button.getAttribute("aria-keyshortcuts");
  for (const button of buttons) button.title = `${button.title} (${keys(button).replace("Control", "Ctrl")})`.trim();
  document.onkeydown = (event) => {
    if (event.isComposing || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    const button = buttons.find((other) => keys(other) === keysOf(event) && $(state.form.tab).contains(other));
    if (!button) return;
    event.preventDefault();
    button.onclick();
  };
}

/** Each field with `data-form` shows and sets that part of `state.form`. */
export function bindForm() {
  for (const field of document.querySelectorAll("[data-form]")) {
    const name = field.dataset.form;
    const property = field.type === "checkbox" ? "checked" : "value";
    field.oninput = () => {
      state.form[name] = field[property];
      changed("form");
    };
    onDraw(() => {
      if (field.type === "radio") put(field, "checked", state.form[name] === field.value);
      else put(field, property, state.form[name]);
    });
  }
}
