// Draws translations into their polygons. The saved overlay and the server's page both use it.

const IN_COLUMNS = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;
const STATUSES = {
  ok: "",
  edited: "Yours",
  skipped: "Nothing to translate",
  waiting: "Waiting",
  outdated: "Yours, but for another source or language",
  artwork: "It may be artwork, so it is not lettered until you accept it",
  numbers: "A number is missing or changed",
  doubtful: "Its meaning is in doubt",
  unclear: "The source was hard to read",
  empty: "The model gave no answer",
  refused: "The model did not translate it",
  echo: "Still in the source language",
  language: "In the wrong language",
  repeated: "It repeats another line",
  truncated: "It ran on, and was cut",
  length: "Much too long or too short",
  markup: "A tag or placeholder changed",
  glossary: "A glossary term is missing",
};

const meaningOf = (status) => (Object.hasOwn(STATUSES, status) ? STATUSES[status] : status);
const isFlagged = (region) => !["ok", "skipped", "edited"].includes(region.status);

/** A region's text at full size, with its source. One that was tapped stays until it is tapped itself, or Escape. */
class Tip {
  static node = Object.assign(document.createElement("div"), { id: "tip", popover: "manual", onclick: () => Tip.hide(true) });

  static show(box, region, isPinned) {
    const { node } = Tip;
    if (!node.isConnected) {
      document.body.append(node);
      addEventListener("keydown", ({ key }) => key === "Escape" && Tip.hide(true));
    }
    const texts = [region.translation, region.source, isFlagged(region) ? `Check this one: ${meaningOf(region.status)}` : ""];
    node.replaceChildren(...texts.map((textContent) => Object.assign(document.createElement("p"), { textContent, dir: "auto" })));
    node.classList.toggle("pinned", isPinned);
    node.togglePopover(true);
    const [place, view] = [box.getBoundingClientRect(), document.documentElement];
    const within = (start, size, room) => `${Math.max(4, Math.min(start, room - size - 4))}px`;
    const top = place.top > node.offsetHeight + 8 ? place.top - node.offsetHeight - 4 : place.bottom + 4;
    node.style.left = within(place.left, node.offsetWidth, view.clientWidth);
    node.style.top = within(top, node.offsetHeight, view.clientHeight);
  }

  static hide(evenIfPinned) {
    if (Tip.node.isConnected && (evenIfPinned || !Tip.node.classList.contains("pinned"))) Tip.node.togglePopover(false);
  }
}

class Overlay {
  pinsTips = true;

  /** Fill `sheet` with an image, or a blank page if there is none, and one empty box for each polygon. */
  static async create(sheet, imageUrl, polygons) {
    const points = polygons.flat();
    const extent = (axis) => points.reduce((most, point) => Math.max(most, point[axis]), 100) * 1.06;
    let [width, height] = [extent(0), extent(1)];
    sheet.replaceChildren();
    if (imageUrl) {
      const image = Object.assign(new Image(), { src: imageUrl, alt: "The original page" });
      if (await image.decode().then(() => true, () => false)) {
        [width, height] = [image.naturalWidth, image.naturalHeight];
        sheet.append(image);
      }
    }
    sheet.classList.add("sheet");
    sheet.style.aspectRatio = `${width} / ${height}`;
    sheet.style.maxWidth = `${Math.max(width, 420)}px`;
    const overlay = Object.assign(new Overlay(), { sheet, width, height, boxes: [] });
    polygons.forEach((polygon, index) => overlay.place(index, polygon));
    return overlay;
  }

  /** Put box `index` over a polygon. A slanted quadrilateral gets a box at the same slant. */
  place(index, polygon, widens = false) {
    const [xs, ys] = [0, 1].map((axis) => polygon.map((point) => point[axis]));
    let [x, y, angle] = [Math.min(...xs), Math.min(...ys), 0];
    let [width, height] = [Math.max(...xs) - x, Math.max(...ys) - y];
    const slant = Math.atan2(ys[1] - ys[0], xs[1] - xs[0]);
    if (polygon.length === 4 && Math.abs(slant) > 0.05 && Math.abs(slant) < Math.PI / 4 && ys[3] > ys[0]) {
      [x, y, angle] = [xs[0], ys[0], slant];
      [width, height] = [1, 3].map((corner) => Math.hypot(xs[corner] - x, ys[corner] - y));
    }
    if (widens && height > 1.5 * width) {
      // Columns of type leave most of their bubble's width free, and words that run across need it.
      const wider = Math.min(0.75 * height, 2.5 * width, this.width);
      [x, width] = [Math.min(Math.max(x - (wider - width) / 2, 0), this.width - wider), wider];
    }
    const box = (this.boxes[index] ??= this.sheet.appendChild(document.createElement("div")));
    const words = Object.assign(document.createElement("div"), { className: "words", dir: "auto" });
    words.append(document.createElement("span"));
    box.replaceChildren(words);
    Object.assign(box, { tabIndex: 0, className: "region waiting", onpointerenter: null, onfocus: null, onclick: null });
    box.style.setProperty("--layer", Math.round(1000 - 999 * Math.sqrt(Math.min((width * height) / (this.width * this.height), 1))));
    Object.assign(box.style, {
      left: `${(100 * x) / this.width}%`,
      top: `${(100 * y) / this.height}%`,
      width: `${(100 * width) / this.width}%`,
      height: `${(100 * height) / this.height}%`,
      transform: `rotate(${angle}rad)`,
    });
  }

  /** Show a finished region. */
  show(index, region) {
    const [left, top, right, bottom] = region.style?.box ?? [];
    if (bottom !== undefined) this.place(index, [[left, top], [right, bottom]]);
    else this.place(index, region.polygon, !IN_COLUMNS.test(region.translation));
    const box = this.boxes[index];
    box.classList.remove("waiting");
    box.classList.toggle("flagged", isFlagged(region));
    box.onpointerenter = ({ pointerType }) => pointerType === "mouse" && Tip.show(box, region, false);
    box.onfocus = () => this.pinsTips && Tip.show(box, region, false);
    box.onclick = () => (this.pinsTips ? Tip.show(box, region, true) : Tip.hide(true));
    box.onpointerleave = box.onblur = () => Tip.hide(false);
    this.fit(box.firstChild, region.translation);
  }

  /** Take the largest type that fits. Chinese and Japanese run down a box where that makes them much larger. */
  fit(words, text) {
    const span = words.firstChild;
    span.textContent = text;
    const largest = (className) => {
      words.className = className;
      let [low, high] = [0.2, 4.5]; // percent of the sheet's width, so that it scales with the image
      for (let step = 0; step < 5; step++) {
        const size = Math.sqrt(low * high); // few distinct sizes, since the browser sets up a font for each
        words.style.fontSize = `${size}cqw`;
        if (span.offsetWidth <= words.clientWidth && span.offsetHeight <= words.clientHeight) low = size;
        else high = size;
      }
      return low;
    };
    const styles = [["words", 1], ["words broken", 0.45]];
    if (IN_COLUMNS.test(text)) styles.push(["words vertical", 0.6]);
    const tried = styles.map(([className, liking]) => ({ className, liking, size: largest(className) }));
    const best = tried.reduce((a, b) => (b.size * b.liking > a.size * a.liking ? b : a));
    words.className = best.className;
    words.style.fontSize = `${best.size}cqw`;
  }
}
