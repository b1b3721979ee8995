// What surrounds both tabs: the header, the state of the connection, and the notice.

import { connect, refreshModel } from "./connection.js";
import { command } from "./controls.js";
import { $, drawList, element, put } from "./dom.js";
import { changed, onDraw, state } from "./state.js";

const TABS = ["write", "translate"];

export function showTab(name) {
  state.form.tab = name;
  changed("form");
}

export function setUpFrame() {
  TABS.forEach((name, index) => {
    $(`${name}-tab`).onclick = () => showTab(name);
    $(`${name}-tab`).onkeydown = ({ key }) => {
      if (key !== "ArrowLeft" && key !== "ArrowRight") return;
      showTab(TABS[1 - index]);
      $(`${TABS[1 - index]}-tab`).focus();
    };
  });
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    $("key").select();
    connect($("key").value.trim());
  };
  window.onfocus = () => state.connection.isOpen && refreshModel(); // another client may have changed it
  command("dismiss", dismiss);
  document.addEventListener("pointerdown", ({ target }) => isBrief(state.notice) && !$("notice").contains(target) && dismiss());
  command("notice-action", () => {
    const { run } = state.notice.action;
    dismiss();
    return run();
  });
  command("use-here", () => location.reload());
  $("elsewhere").onclose = () => changed();
  [drawTabs, drawConnection, drawNotice].forEach(onDraw);
}

/** Such a notice goes with the next click or tap. Errors, lists and offers stay. */
const isBrief = (notice) => notice?.lines.length === 1 && !notice.isError && !notice.action;

function dismiss() {
  state.notice = null;
  changed();
}

function drawTabs() {
  for (const name of TABS) {
    const isOpen = name === state.form.tab;
    put($(`${name}-tab`), "ariaSelected", String(isOpen));
    put($(`${name}-tab`), "tabIndex", isOpen ? 0 : -1);
    put($(name), "hidden", !isOpen);
  }
  if (state.isElsewhere && !$("elsewhere").open) $("elsewhere").showModal();
}

function drawConnection() {
  const { problem, needsKey } = state.connection;
  put($("model"), "textContent", describeModel());
  put($("offline"), "hidden", !problem);
  put($("offline-reason"), "textContent", problem);
  put($("retrying"), "hidden", needsKey);
  const startsToAsk = needsKey && $("key-form").hidden;
  put($("key-form"), "hidden", !needsKey);
  if (startsToAsk && !document.activeElement.matches("textarea, input")) $("key").focus();
}

function describeModel() {
  const { isOpen, problem, model } = state.connection;
  if (problem) return "Not connected";
  if (!isOpen || !model) return "Connecting…";
  return model.model ? `${model.model} · ${model.backend} · ${model.max_seq_len} tokens` : "No model is loaded";
}

function drawNotice() {
  const { lines = [], isError = false, action = null } = state.notice ?? {};
  $("notice").classList.toggle("shown", lines.length > 0);
  $("notice").classList.toggle("error", isError);
  drawList($("notice-lines"), lines, () => element("p"), (node, line) => put(node, "textContent", line));
  put($("notice-action"), "hidden", !action);
  put($("notice-action"), "textContent", action?.label ?? "");
  put($("dismiss"), "hidden", !lines.length);
}
