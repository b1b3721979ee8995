// Draws translations into their polygons. The saved overlay and the server's page both use it.

const isFlagged = (region) => !["ok", "skipped", "edited"].includes(region.status);

class Overlay {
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
  place(index, polygon) {
    const [xs, ys] = [0, 1].map((axis) => polygon.map((point) => point[axis]));
    let [x, y, angle] = [Math.min(...xs), Math.min(...ys), 0];
    let [width, height] = [Math.max(...xs) - x, Math.max(...ys) - y];
    const slant = Math.atan2(ys[1] - ys[0], xs[1] - xs[0]);
    if (polygon.length === 4 && Math.abs(slant) > 0.05 && Math.abs(slant) < Math.PI / 4 && ys[3] > ys[0]) {
      [x, y, angle] = [xs[0], ys[0], slant];
      [width, height] = [1, 3].map((corner) => Math.hypot(xs[corner] - x, ys[corner] - y));
    }
    const box = (this.boxes[index] ??= this.sheet.appendChild(document.createElement("div")));
    const parts = ["words", "source"].map((className) => Object.assign(document.createElement("div"), { className }));
    parts[0].append(document.createElement("span"));
    parts[0].dir = parts[1].dir = "auto";
    box.replaceChildren(...parts);
    box.tabIndex = 0;
    box.className = x > this.width / 2 ? "region waiting right" : "region waiting";
    box.classList.toggle("high", y < this.width / 4); // no room above it for its source
    box.style.setProperty("--left", `${(100 * x) / this.width}cqw`);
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
    this.place(index, region.polygon);
    const box = this.boxes[index];
    box.classList.remove("waiting");
    box.classList.toggle("flagged", isFlagged(region));
    box.lastChild.textContent = region.source + (isFlagged(region) ? `\nCheck this one: ${region.status}` : "");
    box.lastChild.dataset.translation = region.translation; // at a phone's width, the page's own type is too small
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
    if (/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text)) styles.push(["words vertical", 0.6]);
    const tried = styles.map(([className, liking]) => ({ className, liking, size: largest(className) }));
    const best = tried.reduce((a, b) => (b.size * b.liking > a.size * a.liking ? b : a));
    words.className = best.className;
    words.style.fontSize = `${best.size}cqw`;
  }
}
