// The Write tab. Text from the model only ever goes into text nodes.

const span = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });
const REPLAY_PAUSE = { released: 110, held: 450, rewound: 1200 };

/** One output: it shows frames as they come, and keeps them for a replay. */
class Pane {
  frames = [];

  constructor(article) {
    this.article = article;
    this.text = article.querySelector(".text");
    this.stats = article.querySelector(".stats");
  }

  clear() {
    this.tail = span("held", "");
    this.text.replaceChildren(this.tail);
    this.stats.classList.remove("error");
    this.stats.textContent = "Waiting…";
    this.rewinds = 0;
  }

  show(frame) {
    this.tail.textContent = frame.event === "held" ? frame.text : "";
    if (frame.event === "released") this.tail.before(span("released", frame.text));
    if (frame.event === "rewound") {
      const struck = Object.assign(document.createElement("del"), { textContent: frame.text });
      this.tail.before(struck, span("rule", frame.match));
      this.rewinds++;
    }
    const parts = [`${this.rewinds} ${this.rewinds === 1 ? "rewind" : "rewinds"}`];
    if (frame.event === "done") {
      const tokens = frame.usage.completion_tokens;
      const seconds = (frame.at - this.frames[0].at) / 1000;
      if (seconds > 0 && tokens > 1) parts.unshift(`${((tokens - 1) / seconds).toFixed(1)} tokens/s`);
      parts.push(`${tokens} tokens`, `seed ${this.seed}`);
      if (frame.finish_reason === "cancelled") parts.push("cancelled");
    }
    this.stats.classList.toggle("error", frame.event === "error");
    this.stats.textContent = frame.event === "error" ? frame.message : parts.join(" · ");
  }

  run(socket, request, signal) {
    this.frames = [];
    this.seed = request.seed;
    this.clear();
    const record = (frame) => {
      this.frames.push({ ...frame, at: performance.now() });
      this.show(this.frames.at(-1));
    };
    return socket.request("generate", request, record, signal);
  }

  async replay(signal) {
    this.clear();
    for (const frame of this.frames) {
      this.show(frame);
      if (!signal.aborted) await new Promise((resolve) => setTimeout(resolve, REPLAY_PAUSE[frame.event] ?? 0));
    }
  }
}

const lines = (text) => text.split("\n").filter((line) => line.trim() && !line.startsWith("# "));

function parseBans(text) {
  const bans = { slop_phrases: [], regex_bans: [] };
  for (const line of lines(text).map((entry) => entry.trim())) {
    const [, pattern] = line.match(/^\/(.+)\/$/) ?? [];
    const [, phrase, weight] = line.match(/^(.*\S)\s*=\s*(\d*\.?\d+)$/) ?? [null, line, 0];
    if (pattern) bans.regex_bans.push(pattern);
    else bans.slop_phrases.push([phrase, Number(weight)]);
  }
  return bans;
}

export async function setUpWrite(socket, $) {
  const [banned, plain] = ["banned", "plain"].map((id) => new Pane($(id)));
  let controller;

  async function whileBusy(work) {
    controller = new AbortController();
    const hadFocus = [$("go"), $("replay")].includes(document.activeElement);
    $("go").disabled = $("replay").disabled = true;
    $("stop").disabled = false;
    if (hadFocus) $("stop").focus();
    await Promise.all(work(controller.signal));
    $("go").disabled = $("replay").disabled = false;
    if (document.activeElement === $("stop")) $("go").focus();
    $("stop").disabled = true;
  }

  $("write-form").onsubmit = (event) => {
    event.preventDefault();
    const prompt = $("prompt").value;
    const request = {
      ...($("chat").checked ? { messages: [{ role: "user", content: prompt }] } : { prompt }),
      stop: lines($("stops").value).map((stop) => stop.replaceAll("\\n", "\n")),
      max_tokens: $("tokens").valueAsNumber,
      temperature: $("temperature").valueAsNumber,
      min_p: $("min-p").valueAsNumber,
      seed: $("seed").value ? $("seed").valueAsNumber : Math.floor(Math.random() * 1e6),
    };
    plain.article.hidden = !$("compare").checked;
    whileBusy((signal) => [
      banned.run(socket, { ...request, ...parseBans($("bans").value) }, signal),
      plain.article.hidden || plain.run(socket, { ...request, antislop_enabled: false }, signal),
    ]);
  };
  $("stop").onclick = () => controller.abort();
  $("replay").onclick = () => whileBusy((signal) => [banned.replay(signal), plain.article.hidden || plain.replay(signal)]);

  const starter = await fetch("page/builtin.txt").then((response) => response.text(), () => "");
  $("bans").value ||= lines(starter).join("\n");
}
