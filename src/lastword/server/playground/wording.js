// What the server reports, in the form's words.

import { number } from "./dom.js";

const LABELS = [
  [/^(response_format[\w.]*|grammar|regex): /, ""],
  [/^max_tokens: /, "Token limit: "],
  [/^on_length: /, "At the limit: "],
  [/^on_conflict: /, "On a conflict: "],
  [/^temperature: /, "Temperature: "],
  [/^(?:chat_template_kwargs[\w.]*|reasoning_end): /, "Reasoning: "],
  [/^confidence: /, "Confidence: "],
  [/^(tools|tool_choice): /, "Tools: "],
  [/^tools\[(\d+)\][^:]*: /, (_, index) => `Tool ${Number(index) + 1}: `],
];

/** A server's message names fields as the API does. */
export function inFormWords(message, form) {
  const prompt = (_, index, part) => `${form.system && index === "0" ? "System message" : (form.images[part]?.name ?? "Prompt")}: `;
  const labels = [...LABELS, [/^messages(?:\[(\d+)\])?(?:\.content\[(\d+)\])?[^:]*: /, prompt]];
  const found = labels.find(([field]) => field.test(message));
  return (found ? message.replace(...found) : message)
    .replaceAll(" of response_format.json_schema.schema", "")
    .replace(/ of tools\[(\d+)\]\.function\.parameters/g, (_, index) => ` of tool ${Number(index) + 1}`);
}

export function explainRefusal({ status, error, message }, form) {
  if (status === 401) return form.key ? "The API key is wrong." : "This server needs its API key.";
  if (status === 413) return `The prompt and its images are too large: ${message}.`;
  if (error.n_ctx) return `The prompt takes ${number(error.n_prompt_tokens)} tokens, and the context holds ${number(error.n_ctx)}.`;
  return inFormWords(message, form);
}

/** The API has one `finish_reason` for all of these. */
function whyShortened({ usage, lastword }, form, model) {
  if (lastword.notes.some((note) => /^the answer was \w+ because it repeated itself/.test(note))) return "The model began to repeat itself";
  const limit = Number(form.max_tokens || model.defaults.max_tokens);
  if (limit < 0 || usage.prompt_tokens + limit > model.context) return "The context filled up";
  return form.max_tokens ? "The token limit came" : "The server's token limit came";
}

export const isCut = ({ reason, lastword }) => reason === "length" && !lastword.answer_closed;

/** The tone, the verdict and its detail. The server says `stop` or `tool_calls` only of a reply that it found valid. */
export function verdictOn(ending, form, model) {
  if (ending.lastword.answer_closed) {
    return ["warn", "Closed early", `${whyShortened(ending, form, model)}, so the answer was brought to a valid end.`];
  }
  if (isCut(ending)) {
    const unanswered = ending.hasReasoning ? "during the reasoning, so there is no answer" : "before the answer began";
    return ["bad", "Cut", `${whyShortened(ending, form, model)} ${ending.hasAnswer ? "before the answer's end" : unanswered}.`];
  }
  if (ending.reason === "tool_calls") return ["good", "Valid", "Each call satisfies its tool's schema."];
  if (form.kind === "tools") return ["good", "Finished", "The model called no tool."];
  if (form.kind === "none") return ["good", "Finished", "There was no constraint."];
  return ["good", "Valid", `The answer satisfies the ${form.kind}.`];
}

export function notesOn({ lastword: { notes, reasoning_cut } }, form) {
  const isUnsaid = reasoning_cut && !notes.some((note) => note.startsWith("the reasoning was closed"));
  return [...(isUnsaid ? ["the reasoning was closed early"] : []), ...notes.map((note) => inFormWords(note, form))];
}
