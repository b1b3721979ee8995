// The connection, the tabs and the keys.

import { Socket } from "./socket.js";
import { setUpTranslate } from "./translate.js";
import { setUpWrite } from "./write.js";

const $ = (id) => document.getElementById(id);
const socket = new Socket();

function showOffline(reason, needsKey = false) {
  $("model").textContent = "Not connected";
  $("offline").hidden = false;
  $("offline-reason").textContent = reason;
  $("key-field").hidden = !needsKey;
  if (needsKey) $("key").focus();
}

async function connect() {
  const key = $("key").value.trim();
  try {
    // A browser hides why a websocket was refused, so the key is tried over HTTP first.
    const { status } = await fetch("v1/model", { headers: { "x-api-key": key } });
    if (status === 401) return showOffline(key ? "That API key is wrong." : "This server needs an API key.", true);
    await socket.open(key, () => showOffline("The connection to the server was lost."));
  } catch {
    return showOffline("The server cannot be reached.");
  }
  const info = await socket.request("info");
  $("offline").hidden = true;
  $("model").textContent = `${info.model} · ${info.backend} · ${info.max_seq_len} tokens`;
}

const tabs = [...document.querySelectorAll('[role="tab"]')];

function select(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
}

tabs.forEach((tab, index) => {
  tab.onclick = () => select(tab);
  tab.onkeydown = ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") select(tabs[1 - index]);
  };
});

document.onkeydown = ({ key, ctrlKey, metaKey }) => {
  const writing = !$("write").hidden;
  if (key === "Escape") $(writing ? "stop" : "translate-stop").click();
  if (key === "Enter" && (ctrlKey || metaKey)) $(writing ? "go" : "translate-go").click();
};

$("offline").onsubmit = (event) => {
  event.preventDefault();
  connect();
};

await setUpWrite(socket, $);
setUpTranslate(socket, $, () => select($("translate-tab")));
connect();
