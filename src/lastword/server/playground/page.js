// Running the form's request, and stopping it.

import { $, showStatus } from "./dom.js";
import { keepDrafts } from "./drafts.js";
import { isSameRequest, readForm } from "./form.js";
import { acceptImages, imagesRead } from "./images.js";
import { findModel, model, refreshModel } from "./model.js";
import { placeOf } from "./places.js";
import { clearProblem, faultOf, showProblem } from "./problem.js";
import { Reply } from "./reply.js";
import { curlOf, hasOwnFile, streamingBodyOf } from "./request.js";
import { chat, LostConnection, Refusal } from "./server.js";
import { explainRefusal, inFormWords } from "./wording.js";

const CONSTRAINT_FIELD = /^(response_format|grammar|regex|tools)\b/;

let running = null;
/** The form as it was when the reply on show was asked for. */
let asked = null;

function showChanges() {
  const form = readForm();
  $("stale").hidden = !asked || isSameRequest(asked, form);
  $("curl").textContent = curlOf(form, model);
  $("curl-files").hidden = !form.images.some((image) => hasOwnFile(image, form.images));
  $("copy").textContent = "Copy";
}

function setRunning(controller) {
  running = controller;
  $("run").textContent = running ? "Stop" : "Run";
  $("shortcut").textContent = running ? "Esc" : "Ctrl or ⌘ + Enter";
}

async function showFailure(error, form) {
  const { kind, source } = readForm();
  const isStillInEditor = kind === form.kind && source === form.source;
  if (error instanceof LostConnection) {
    showStatus("bad", "Failed", (await findModel()) ? "The connection broke before the reply's end." : "The server went away.");
  } else if (error.status === 400 && CONSTRAINT_FIELD.test(error.message) && isStillInEditor) {
    showProblem({ message: inFormWords(error.message, form), span: placeOf(form, error.message) });
  } else if (error instanceof Refusal) {
    showStatus("bad", "Refused", explainRefusal(error, form));
    if (error.status === 401) $("key").focus();
  } else {
    showStatus("bad", "Failed", inFormWords(error.message, form));
  }
}

async function ask(form, signal) {
  const reply = new Reply(form);
  const fault = faultOf(form);
  if (fault) return showProblem(fault);
  // Where the whole card does not fit, its top matters most.
  for (const part of [$("card"), $("status")]) part.scrollIntoView({ block: "nearest" });
  try {
    const served = await refreshModel(signal);
    for await (const chunks of chat(streamingBodyOf(form, served), form.key, signal)) reply.add(chunks);
    reply.finish(served);
  } catch (error) {
    if (signal.aborted) showStatus("warn", "Stopped", "The answer is unfinished.");
    else await showFailure(error, form);
  }
}

async function run() {
  setRunning(new AbortController());
  try {
    await imagesRead;
    asked = readForm();
    clearProblem();
    showChanges();
    await ask(asked, running.signal);
  } finally {
    setRunning(null);
  }
}

async function copyCurl() {
  try {
    await navigator.clipboard.writeText($("curl").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // Only localhost and HTTPS pages have a clipboard.
    getSelection().selectAllChildren($("curl"));
    $("copy").textContent = "Selected";
  }
}

$("copy").addEventListener("click", copyCurl);
$("run").addEventListener("click", (event) => {
  const isRepeated = event.detail > 1;
  if (running || isRepeated) event.preventDefault();
  if (!isRepeated) running?.abort();
});
$("request").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running) run();
});
for (const id of ["key", "chosen"]) $(id).addEventListener("change", findModel);
window.addEventListener("focus", findModel);
document.addEventListener("input", showChanges);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.target === $("key"))) {
    event.preventDefault();
    if (!event.repeat) $("request").requestSubmit();
  }
});

keepDrafts();
acceptImages(findModel);
findModel();
