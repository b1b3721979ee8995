// Small helpers for the views. Users' and models' text only ever goes into text nodes, values and attributes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Set a property only if it differs, since setting it again would lose a selection or repeat an announcement. */
export function put(node, property, value) {
  if (node[property] !== value) node[property] = value;
}

/** Give `parent` a child for each item. Children are reused, so the focus stays where it is. */
export function drawList(parent, items, create, draw) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  items.forEach((item, index) => draw(parent.children[index] ?? parent.appendChild(create(index)), item, index));
}

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function download(name, content) {
  const url = URL.createObjectURL(content instanceof Blob ? content : new Blob([content]));
  element("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Call `take` with the files chosen in an input, which can then choose the same ones again. */
export function onFiles(input, take) {
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
}

/** The clipboard's own interface is missing on a plain http:// address other than localhost. */
export function copyText(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  return document.execCommand("copy");
}
