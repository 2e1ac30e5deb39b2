// The form's values.

import { $ } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { images, writeImages } from "./images.js";
import { clearProblem } from "./problem.js";

const SOURCE_NAMES = { schema: "JSON Schema", grammar: "GBNF grammar", regex: "Regular expression", tools: "Tools, as JSON" };
const FIRST_SOURCES = Object.fromEntries([...EXAMPLES].reverse().map(({ kind, source }) => [kind, source]));
const SETTINGS = ["system", "temperature", "max_tokens", "on_length", "on_conflict", "thinking", "must_call", "confidence"];

const kinds = $("request").elements.kind;
const valueName = (id) => ($(id).type === "checkbox" ? "checked" : "value");
/** The editor's text for each kind of constraint. */
let sources = {};

export function announceChange() {
  $("request").dispatchEvent(new Event("input", { bubbles: true }));
}

export const readSettings = () => Object.fromEntries(SETTINGS.map((id) => [id, $(id)[valueName(id)]]));

export function writeSettings(settings) {
  for (const id of SETTINGS) if (id in settings) $(id)[valueName(id)] = settings[id];
}

/** A draft is what an example replaces. */
export const readDraft = () => ({ prompt: $("prompt").value, images, kind: kinds.value, sources: { ...sources } });

export function writeDraft(draft) {
  $("prompt").value = draft.prompt;
  kinds.value = draft.kind;
  sources = { ...FIRST_SOURCES, ...draft.sources };
  writeImages(draft.images ?? []);
  showKind();
}

export function readForm() {
  const source = sources[kinds.value] ?? "";
  const server = { chosen: $("chosen").value, key: $("key").value.trim() };
  return { ...readSettings(), ...server, prompt: $("prompt").value, images, kind: kinds.value, source };
}

export function isSameRequest(one, other) {
  const hasSameImages = one.images.length === other.images.length && one.images.every((image, index) => image === other.images[index]);
  return hasSameImages && Object.keys(one).every((name) => name === "key" || name === "images" || one[name] === other[name]);
}

function showKind() {
  const kind = kinds.value;
  $("source").value = sources[kind] ?? "";
  $("source").hidden = $("source").disabled = kind === "none";
  $("source").setAttribute("aria-label", SOURCE_NAMES[kind] ?? "");
  $("must-call-label").hidden = kind !== "tools";
  clearProblem();
  announceChange();
}

for (const radio of kinds) radio.addEventListener("change", showKind);
$("source").addEventListener("input", () => (sources[kinds.value] = $("source").value));
$("images").addEventListener("input", () => ($("prompt").required = !images.length));
// A browser cannot point at a field that is folded away.
$("settings").addEventListener("invalid", () => ($("settings").open = true), { capture: true });
