// The Translate tab. `Overlay` and `isFlagged` come from overlay.js.

const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.readAsDataURL(file);
  });

export function setUpTranslate(socket, $, showTab) {
  let pages = [];
  let imageUrl, controller;
  const regions = () => pages[$("page").selectedIndex]?.regions ?? [];
  const draw = (polygons) => Overlay.create($("sheet"), imageUrl, polygons);

  function say(text, isError = false) {
    $("translate-status").textContent = text;
    $("translate-status").classList.toggle("error", isError);
  }

  async function showPage() {
    await draw(regions().map((region) => region.polygon));
    $("translate-go").disabled = !regions().length;
    say(pages.length ? `${regions().length} regions.` : "Now add the image's OCR file.");
  }

  async function take(files) {
    controller?.abort();
    let problem;
    for (const file of files) {
      if (file.type.startsWith("image/")) {
        URL.revokeObjectURL(imageUrl);
        imageUrl = URL.createObjectURL(file);
        continue;
      }
      const data = await base64Of(file).catch(() => null);
      const reply = data === null ? { message: "it cannot be read" } : await socket.request("read_ocr", { data });
      if (reply.pages) {
        pages = reply.pages;
        $("page").replaceChildren(...pages.map((page, index) => new Option(page.image ?? `Page ${index + 1}`)));
        $("page-field").hidden = pages.length < 2;
      } else problem = `${file.name}: ${reply.message}`;
    }
    await showPage();
    if (problem) say(problem, true);
  }

  async function translate() {
    controller = new AbortController();
    $("translate-go").disabled = $("page").disabled = true;
    $("translate-stop").disabled = false;
    const byBlock = $("blocks").checked;
    const overlay = await draw(regions().map((region) => region.polygon));
    const lineBoxes = byBlock ? overlay.boxes.splice(0) : []; // a bubble's outline comes with its translation
    const request = {
      regions: regions(),
      source_language: $("from").value,
      target_language: $("to").value,
      unit: byBlock ? "block" : "line",
    };
    say("Translating…");
    const onFrame = (frame) => {
      if (frame.event === "held") overlay.hold(frame.index, frame.text);
      if (frame.event === "region") overlay.show(frame.index, frame);
    };
    const last = await socket.request("translate", request, onFrame, controller.signal);
    lineBoxes.forEach((box) => box.remove());
    $("translate-go").disabled = $("page").disabled = false;
    $("translate-stop").disabled = true;
    if (last.event === "error") return say(last.message, true);
    const flagged = last.regions.filter(isFlagged).length;
    const ending = last.finish_reason === "cancelled" ? "Stopped" : "Done";
    say(`${ending}: ${last.regions.length} translated, ${flagged} to check. Point at one to see its source.`);
  }

  $("translate-form").onsubmit = (event) => {
    event.preventDefault();
    translate();
  };
  $("translate-stop").onclick = () => controller.abort();
  $("files").onchange = () => take([...$("files").files]);
  $("page").onchange = showPage;
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    document.body.classList.remove("dragging");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    showTab();
    take([...event.dataTransfer.files]);
  };
}
