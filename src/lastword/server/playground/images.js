// The images that go with the prompt.

import { $, element } from "./dom.js";

const THUMBNAIL_PIXELS = 128;

/**
 * Each has a unique `name`, its `fileName` unless it was pasted, its own bytes as a data `url`, and its `item` on the page.
 * The list is replaced, never changed.
 */
export let images = [];
/** Settles when every file given so far has been read. */
export let imagesRead = Promise.resolve();
/** A file that is still being read when its draft is replaced is dropped. */
let numDrafts = 0;

function dataUrlOf(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });
}

/** A canvas needs no `data:` or `blob:` source in the page's policy. */
async function thumbnailOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return element("span", "No preview", { className: "thumbnail" });
  const canvas = element("canvas", [], { className: "thumbnail", width: THUMBNAIL_PIXELS, height: THUMBNAIL_PIXELS });
  const scale = THUMBNAIL_PIXELS / Math.max(bitmap.width, bitmap.height);
  const [width, height] = [bitmap.width * scale, bitmap.height * scale];
  canvas.getContext("2d").drawImage(bitmap, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
  bitmap.close();
  return canvas;
}

/** Every pasted image is called `image.png`, and errors must tell them apart. */
function unusedName(wanted) {
  let name = wanted;
  for (let count = 2; images.some((image) => image.name === name); count++) {
    name = wanted.replace(/(\.[^.]*)?$/, `-${count}$1`);
  }
  return name;
}

function replaceImages(next) {
  images = next;
  $("images").replaceChildren(...images.map(({ item }) => item));
  $("images").dispatchEvent(new Event("input", { bubbles: true }));
}

export function writeImages(next) {
  numDrafts++;
  $("image-note").textContent = "";
  replaceImages(next);
}

async function add(file, isPasted, draft) {
  const [url, thumbnail] = await Promise.all([file.size ? dataUrlOf(file) : null, thumbnailOf(file)]);
  if (draft !== numDrafts) return;
  if (!url) return $("image-note").append(`${file.name} is empty or cannot be read. `);
  const image = { name: unusedName(file.name), fileName: isPasted ? null : file.name, url };
  const remove = element("button", "×", { type: "button", ariaLabel: `Remove ${image.name}` });
  image.item = element("li", [thumbnail, element("span", image.name, { className: "name", title: image.name }), remove]);
  remove.onclick = () => {
    $("image-note").textContent = "";
    replaceImages(images.filter((other) => other !== image));
    $("prompt").focus();
  };
  replaceImages([...images, image]);
}

/** Takes files that are chosen, dropped or pasted, unless the model that `findModel` gives cannot see. */
export function acceptImages(findModel) {
  function accept(fileList, isPasted = false) {
    const [files, draft] = [[...fileList], numDrafts];
    imagesRead = imagesRead.then(async () => {
      const isBlind = (await findModel())?.sees === false;
      if (draft !== numDrafts) return;
      $("image-note").textContent = isBlind ? "This model cannot see images." : "";
      if (!isBlind) for (const file of files) await add(file, isPasted, draft);
    });
  }
  $("add-images").addEventListener("click", () => $("files").click());
  $("files").addEventListener("change", () => {
    accept($("files").files);
    $("files").value = "";
  });
  document.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    accept(event.dataTransfer.files);
  });
  document.addEventListener("paste", (event) => {
    const clipboard = event.clipboardData;
    // Office programs copy a picture of the text along with the text.
    const isRichText = clipboard.getData("text/html") && clipboard.getData("text/plain");
    if (!clipboard.files.length || isRichText) return;
    event.preventDefault();
    accept(clipboard.files, true);
  });
}
