// The served model, and the parts of the page that depend on it. A restart can change it at any time.

import { $, number } from "./dom.js";
import { announceChange, readForm } from "./form.js";
import { fetchModel, LostConnection } from "./server.js";

/** Null while it is not known. */
export let model = null;
let numAsked = 0;

function showChoices({ name, choices = [] }) {
  const menu = $("chosen");
  // Replacing the options would close the menu under the user's hand.
  if (JSON.stringify(choices) !== JSON.stringify([...menu.options].map(({ value }) => value))) {
    menu.replaceChildren(...choices.map((id) => new Option(id, id)));
  }
  menu.hidden = !choices.length;
  menu.value = name;
}

function describe({ name, choices, context }) {
  if (!context) return "Not loaded yet";
  return `${choices ? "" : `${name} · `}${number(context)} tokens of context`;
}

function show(found, text) {
  model = found;
  $("model").textContent = text;
  if (model) showChoices(model);
  $("add-images").hidden = !model?.sees;
  $("confidence").disabled = !model?.hasConfidence;
  announceChange();
}

function absence(error) {
  if (error instanceof LostConnection) return "The server went away.";
  return error.status === 401 ? "This server needs its API key." : error.message;
}

/** With a `signal` it is for a run, and so a router may load the model. */
export async function refreshModel(signal) {
  const turn = ++numAsked;
  try {
    const found = await fetchModel(readForm(), signal, Boolean(signal));
    if (turn === numAsked) show(found, describe(found));
    return found;
  } catch (error) {
    if (turn === numAsked && !signal?.aborted) show(null, absence(error));
    throw error;
  }
}

/** For when the header's word on a failure is enough. */
export const findModel = () => refreshModel().catch(() => null);
