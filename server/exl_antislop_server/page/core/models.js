// The dialog that loads and unloads models, on a server that has a choice of them.

import { call, eventsOf, faultOfKey, refreshModel } from "./connection.js";
import { command } from "./controls.js";
import { $, drawList, element, put } from "./dom.js";
import { changed, onDraw, state } from "./state.js";

let adminKey = ""; // kept until the page is closed, and never stored

const asAdmin = (path, options = {}) => call(path, { ...options, headers: { "x-admin-key": adminKey } });
const isIdle = () => state.models.percent === null;

export function setUpModels() {
  command("change-model", () => {
    $("models").showModal();
    return attempt(listModels);
  });
  $("admin-form").onsubmit = (event) => {
    event.preventDefault();
    $("admin-key").select();
    attempt(() => unlock($("admin-key").value.trim()));
  };
  command("load-model", () => attempt(loadModel), () => isIdle() && state.models.names.length > 0);
  command("unload-model", () => attempt(() => asAdmin("v1/model/unload", { method: "POST" })), isIdle);
  onDraw(drawModels);
}

async function attempt(work) {
  state.models.problem = "";
  await work().catch((error) => (state.models.problem = error.message));
  state.models.percent = null;
  await refreshModel();
}

async function unlock(key) {
  if (faultOfKey(key)) throw new Error(faultOfKey(key));
  adminKey = key;
  await listModels();
  if (!state.models.isAdmin) throw new Error("That is not this server's --admin-key.");
}

async function listModels() {
  const { permission } = await (await asAdmin("v1/auth/permission")).json();
  const { data } = await (await asAdmin("v1/model/list")).json();
  Object.assign(state.models, { isAdmin: permission === "admin", names: data.map(({ id }) => id) });
}

async function loadModel() {
  const body = JSON.stringify({ model_name: $("model-names").value });
  state.models.percent = 0;
  changed();
  for await (const { module, modules } of eventsOf(await asAdmin("v1/model/load", { method: "POST", body }))) {
    state.models.percent = (100 * module) / modules;
    changed();
  }
  $("models").close();
}

function drawModels() {
  const { names, isAdmin, percent, problem } = state.models;
  put($("change-model"), "hidden", !(state.connection.isOpen && state.connection.about.has_choice_of_models));
  const isJustUnlocked = isAdmin && $("model-choice").hidden;
  put($("admin-form"), "hidden", isAdmin);
  put($("model-choice"), "hidden", !isAdmin);
  drawList($("model-names"), names, () => element("option"), (option, name) => {
    put(option, "textContent", name);
    option.value = name;
  });
  if (isJustUnlocked) $("model-names").focus();
  put($("model-progress"), "hidden", percent === null);
  put($("model-progress"), "value", percent ?? 0);
  put($("model-problem"), "textContent", problem);
}
