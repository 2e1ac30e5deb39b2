// A reply as it streams in, and its figures.

import { $, element, number, showStatus } from "./dom.js";
import { clearEvidence, showEvidence } from "./evidence.js";
import { isCut, notesOn, verdictOn } from "./wording.js";

const duration = (ms) => (ms < 1000 ? `${number(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

export class Reply {
  #form;
  #began = performance.now();
  #firstToken = null;
  #origin = "";
  #counts = { sampled: 0, forced: 0, drafted: 0 };
  #answer = { content: "", calls: [] };
  #reason = null;
  #last = null;

  constructor(form) {
    this.#form = form;
    for (const id of ["reasoning", "answer", "notes"]) $(id).replaceChildren();
    $("reasoning").dataset.empty = $("answer").dataset.empty = "";
    $("figures").hidden = true;
    clearEvidence();
    this.add([]);
    showStatus("busy", "Running");
  }

  add(chunks) {
    const panes = [$("reasoning"), $("answer")];
    const followed = panes.filter((pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24);
    for (const chunk of chunks) this.#read(chunk);
    for (const pane of followed) pane.scrollTop = pane.scrollHeight;
    for (const [origin, count] of Object.entries(this.#counts)) $(origin).textContent = number(count);
  }

  #read(chunk) {
    if (chunk.error) throw new Error(chunk.error.message);
    this.#last = chunk;
    // A token comes just before the text that it gave.
    for (const { origin } of chunk.lastword?.tokens ?? []) {
      this.#firstToken ??= performance.now();
      this.#origin = origin;
      this.#counts[origin]++;
    }
    for (const { delta, finish_reason } of chunk.choices) {
      this.#write("reasoning", delta.reasoning_content);
      this.#write("answer", delta.content);
      this.#answer.content += delta.content ?? "";
      for (const call of delta.tool_calls ?? []) this.#readCall(call.function);
      this.#reason ??= finish_reason;
    }
  }

  #readCall({ name, arguments: text }) {
    if (name) {
      $("answer").append(element("span", name, { className: "call" }));
      this.#answer.calls.push({ name, arguments: "" });
    }
    this.#write("answer", text);
    this.#answer.calls.at(-1).arguments += text;
  }

  #write(pane, text) {
    if (text) $(pane).append(element("span", text, { className: this.#origin, title: this.#origin }));
  }

  finish(model) {
    const [hasReasoning, hasAnswer] = ["reasoning", "answer"].map((pane) => $(pane).textContent.trim() !== "");
    const ending = { ...this.#last, reason: this.#reason, hasReasoning, hasAnswer };
    showStatus(...verdictOn(ending, this.#form, model));
    if (!hasReasoning) $("reasoning").replaceChildren();
    if (ending.lastword.reasoning_settled) this.#markSettled();
    $("reasoning").dataset.empty = hasAnswer ? "The model answered without reasoning." : "There is none.";
    $("notes").replaceChildren(...notesOn(ending, this.#form).map((note) => element("li", note)));
    this.#showFigures(ending);
    showEvidence(ending.lastword.fields ?? [], { ...this.#answer, isCut: isCut(ending) }, this.#form);
  }

  #markSettled() {
    $("reasoning").append(element("p", "The answer settled here, so the reasoning was closed.", { id: "settled" }));
    $("reasoning").scrollTop = $("reasoning").scrollHeight;
  }

  #showFigures({ timings, usage }) {
    const figures = {
      "Tokens a second": timings.predicted_ms ? number(timings.predicted_per_second) : "–",
      "First token": this.#firstToken ? duration(this.#firstToken - this.#began) : "–",
      "Whole reply": duration(performance.now() - this.#began),
      "Prompt cached": `${number(timings.cache_n)} of ${number(usage.prompt_tokens)}`,
    };
    const figure = ([name, value]) => element("div", [element("dt", name), element("dd", value)]);
    $("figures").replaceChildren(...Object.entries(figures).map(figure));
    $("figures").hidden = false;
  }
}
