// How sure the model was of each value, what it wrote in its place, and where in the prompt each quote is.

import { $, element } from "./dom.js";
import { readJson } from "./json.js";

const SURE = 0.9;
const UNSURE = 0.6;

function percent(p) {
  if (p > 0.99 && p < 1) return ">99%";
  return p > 0 && p < 0.01 ? "<1%" : `${Math.round(100 * p)}%`;
}

/** An overruled value's `p` is that of what the model wrote, so a high one is no comfort. */
function levelOf({ p, overruled, isCut }) {
  if (overruled) return "overruled";
  if (isCut) return "doubtful";
  if (p === undefined) return "unrated";
  if (p >= SURE) return "sure";
  return p >= UNSURE ? "unsure" : "doubtful";
}

const nameOf = ({ call, pointer }, calls) => [calls[call]?.name, pointer].filter(Boolean).join(" ") || "The answer";

function remarksOn({ alternatives, overruled, closed, isCut, source, wanted, isAbsent }) {
  const odds = alternatives?.map(({ value, p }) => `${JSON.stringify(value)} ${percent(p)}`).join(", ");
  return [
    odds,
    wanted !== undefined && (wanted ? `The model wrote “${wanted}”.` : "The model wrote an empty text."),
    overruled && "Overruled: the constraint excludes what the model wrote, or that has several readings.",
    isAbsent && "Left out of the answer.",
    closed && (isCut ? "Cut: the reply ended inside this value." : "Closed: it was written or shortened to end the answer."),
    source && "Quoted from the prompt.",
  ].filter(Boolean);
}

function tintedValue(text, field) {
  const label = [`${field.name}: ${text}`, field.odds && `${field.odds} sure`, ...remarksOn(field)].filter(Boolean).join("\n");
  const value = element("span", text, { className: `field ${levelOf(field)}`, tabIndex: 0, role: "group", ariaLabel: label, title: label });
  if (field.odds) value.dataset.p = field.odds;
  value.onfocus = value.onblur = ({ type }) => {
    for (const mark of field.marks) mark.classList.toggle("current", type === "focus");
    if (type === "focus" && field.marks.length) $("quotes").scrollTop = field.marks[0].offsetTop;
  };
  return value;
}

/** The nodes of a JSON text, in which each of `fields` is tinted. */
function tinted(text, fields) {
  const { spans, fault } = readJson(text);
  const nodes = [];
  let shown = 0;
  for (const field of fields) {
    // In a cut answer, a value without a span may only be unfinished.
    field.isAbsent = !fault && !spans.has(field.pointer);
    const [start, end] = spans.get(field.pointer) ?? [];
    if (!(start >= shown)) continue;
    nodes.push(text.slice(shown, start), tintedValue(text.slice(start, end), field));
    shown = end;
  }
  return [...nodes, text.slice(shown)];
}

/** The nodes of the prompt. It is cut at both ends of every quote, since quotes may overlap. */
function marked(prompt, quotes) {
  const characters = [...prompt];
  const edges = new Set([0, characters.length, ...quotes.flatMap(({ source }) => [source.start, source.end])]);
  const cuts = [...edges].sort((a, b) => a - b);
  return cuts.slice(1).map((end, index) => {
    const text = characters.slice(cuts[index], end).join("");
    const quoting = quotes.filter(({ source }) => source.start < end && end <= source.end);
    if (!quoting.length) return text;
    const mark = element("mark", text, { title: quoting.map(({ name }) => name).join(", ") });
    for (const { marks } of quoting) marks.push(mark);
    return mark;
  });
}

function showTint() {
  const byConfidence = !$("tints").hidden && $("by-confidence").checked;
  $("judged").hidden = !byConfidence;
  $("answer").hidden = $("legend").hidden = byConfidence;
}

export function clearEvidence() {
  showEvidence([], { content: "", calls: [] }, {});
}

export function showEvidence(reported, { content, calls, isCut }, form) {
  const fields = reported.map((field) => {
    // The API calls an unfinished value `closed` too, and gives it a `p` of 0 that is not the model's.
    const isUnfinished = isCut && field.closed;
    const odds = field.p === undefined || isUnfinished ? "" : percent(field.p);
    return { ...field, name: nameOf(field, calls), isCut: isUnfinished, odds, marks: [] };
  });
  const quotes = fields.filter(({ source }) => source?.message === (form.system ? 1 : 0));
  $("quotes").replaceChildren(element("div", quotes.length ? marked(form.prompt, quotes) : []));
  $("quoted").hidden = !quotes.length;

  const fieldsOf = (call) => fields.filter((field) => (field.call ?? null) === call);
  const callNodes = (call, index) => [element("span", call.name, { className: "call" }), ...tinted(call.arguments, fieldsOf(index))];
  $("judged").replaceChildren(element("div", [...tinted(content, fieldsOf(null)), ...calls.flatMap(callNodes)]));

  const remarked = fields.filter((field) => remarksOn(field).length);
  const row = (field) => [element("dt", `${field.name} ${field.odds}`.trim()), ...remarksOn(field).map((text) => element("dd", text))];
  $("remarks").replaceChildren(...remarked.map((field) => element("div", row(field))));
  $("tints").hidden = !fields.length;
  showTint();
}

$("tints").addEventListener("change", showTint);
