// The box of bans. The server reads it, with the readers that list files go through.

import { onOpen, upload } from "../core/connection.js";
import { command } from "../core/controls.js";
import { $, counted, download, onFiles, put } from "../core/dom.js";
import { changed, complain, onDraw, say, state } from "../core/state.js";

const PAUSE_MILLISECONDS = 400; // in typing, before the box is read

const ask = async (fields, files) => (await upload("bans", { text: state.bans.text ?? "", ...fields }, files)).json();

/** What the box bans now. If it cannot be read, this throws. */
export async function currentBans() {
  const text = state.bans.text ?? "";
  if (state.banReading?.text === text && !state.banReading.problem) return state.banReading;
  const keep = (reading) => {
    if (text === (state.bans.text ?? "")) state.banReading = reading;
    changed();
    return reading;
  };
  try {
    return keep(await ask());
  } catch (error) {
    if (error.code !== "lost") keep({ text, problem: error.message });
    throw error;
  }
}

export const addBan = (phrase) => extend({ add: phrase });

async function extend(fields, files) {
  state.banReading = await ask(fields, files);
  state.bans.text = state.banReading.text;
  changed("bans");
}

async function importFiles(files, ofRegexes) {
  await extend({ of_regexes: ofRegexes }, files);
  say(`The bans in ${files.map(({ name }) => name).join(", ")} are now in the list.`);
}

const asJsonList = (items) => `[\n${items.map((item) => `  ${JSON.stringify(item)}`).join(",\n")}\n]\n`;

export function setUpBans() {
  const check = () => currentBans().catch(() => {}); // the view shows the problem
  let timer;
  $("bans").oninput = () => {
    state.bans.text = $("bans").value;
    changed("bans");
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MILLISECONDS);
  };
  onOpen(async () => {
    if (state.bans.text === null) {
      const starter = await (await fetch("page/builtin.txt")).text();
      state.bans.text ??= starter.replace(/^#.*\n/gm, "").replace(/\n+/g, "\n").trim();
    }
    check();
  });
  onFiles($("phrase-files"), (files) => importFiles(files, false).catch(complain));
  onFiles($("regex-files"), (files) => importFiles(files, true).catch(complain));
  command("import-phrases", () => $("phrase-files").click());
  command("import-regexes", () => $("regex-files").click());
  command("export-phrases", async () => download("bans.json", asJsonList(Object.entries((await currentBans()).phrases))));
  command("export-regexes", async () => download("regexes.json", asJsonList((await currentBans()).regexes)));
  onDraw(drawBans);
}

let drawnReading;

function drawBans() {
  put($("bans"), "value", state.bans.text ?? "");
  const reading = state.banReading;
  if (!reading || reading === drawnReading) return;
  drawnReading = reading;
  $("bans").ariaInvalid = String(Boolean(reading.problem));
  $("ban-problems").textContent = reading.problem ?? reading.warnings.join("\n");
  $("ban-count").textContent = reading.problem ? "" : countOf(reading);
}

function countOf({ phrases, regexes }) {
  const phraseCount = counted(Object.keys(phrases).length, "phrase");
  return regexes.length ? `${phraseCount}, ${counted(regexes.length, "regex", "regexes")}` : phraseCount;
}
