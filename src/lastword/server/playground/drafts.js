// Keeps what the user typed, through an example, a reload, or a visit to another page.

import { $, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { readDraft, readSettings, writeDraft, writeSettings } from "./form.js";

const STORAGE_KEY = "lastword.playground";

/** The user's drafts that an example has replaced, the latest last. */
let setAside = [];

const draftOf = ({ prompt, kind, source }) => ({ prompt, kind, sources: { [kind]: source } });

function isUsersOwn({ prompt, images, sources }) {
  const isOwn = (text) => text && !EXAMPLES.some((example) => text === example.prompt || text === example.source);
  return images.length > 0 || [prompt, ...Object.values(sources)].some(isOwn);
}

function showExample(example) {
  if (isUsersOwn(readDraft())) setAside.push(readDraft());
  writeDraft(draftOf(example));
}

function restore() {
  if (isUsersOwn(readDraft())) setAside.unshift(readDraft());
  writeDraft(setAside.pop());
  $("prompt").focus();
}

function save() {
  $("restore").hidden = !setAside.length;
  try {
    // Images would fill the storage.
    const [draft, ...others] = [readDraft(), ...setAside].map((each) => ({ ...each, images: [] }));
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ draft, settings: readSettings(), setAside: others.filter(isUsersOwn) }));
  } catch {
    // Storage is full or switched off, and the page works without it.
  }
}

function load() {
  try {
    const saved = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    setAside = [...saved.setAside];
    writeSettings(saved.settings);
    writeDraft(saved.draft);
  } catch {
    writeDraft(draftOf(EXAMPLES[0]));
  }
}

export function keepDrafts() {
  const buttonFor = (example) => element("button", example.name, { type: "button", onclick: () => showExample(example) });
  $("examples").append(...EXAMPLES.map(buttonFor));
  $("restore").addEventListener("click", restore);
  $("request").addEventListener("input", save);
  load();
}
