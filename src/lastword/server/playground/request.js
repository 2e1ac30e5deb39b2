// The form's values as a chat request, and as a curl command.

export const CHAT = new URL("v1/chat/completions", document.baseURI);

/** Stands for an image's bytes in a command. No prompt holds it by chance. */
const IMAGE_GAP = `image-${Math.random()}`;

export const takesJson = ({ kind }) => kind === "schema" || kind === "tools";

/** Nobody can see a line break at either end of a pattern, so nobody means one. */
export const patternOf = (source) => source.replace(/^\s*\n|\n\s*$/g, "");

function contentOf(prompt, imageUrls) {
  if (!imageUrls.length) return prompt;
  const images = imageUrls.map((url) => ({ type: "image_url", image_url: { url } }));
  return prompt ? [...images, { type: "text", text: prompt }] : images;
}

/** A schema or tools go in as they were typed: parsing would round big numbers and reorder keys such as "2". */
function bodyOf(form, model, imageUrls, extra = {}) {
  const system = form.system ? [{ role: "system", content: form.system }] : [];
  const fields = {
    model: model?.choices ? model.name : undefined,
    messages: [...system, { role: "user", content: contentOf(form.prompt, imageUrls) }],
    temperature: form.temperature ? Number(form.temperature) : undefined,
    max_tokens: form.max_tokens ? Number(form.max_tokens) : undefined,
    on_length: form.on_length || undefined,
    on_conflict: form.on_conflict || undefined,
    chat_template_kwargs: form.thinking ? { enable_thinking: form.thinking !== "off" } : undefined,
    reasoning_end: form.thinking === "settled" ? "settled" : undefined,
    reasoning_format: model?.defaults.reasoning_format === "none" ? "auto" : undefined,
    confidence: takesJson(form) && form.confidence && model?.hasConfidence ? true : undefined,
    grammar: form.kind === "grammar" ? form.source : undefined,
    regex: form.kind === "regex" ? patternOf(form.source) : undefined,
    ...(form.kind === "tools" && form.must_call && { tool_choice: "required", parallel_tool_calls: false }),
    ...extra,
  };
  const typed = form.source.trim().replaceAll("\n", "\n  ");
  const lines = Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  if (form.kind === "tools") lines.push(`"tools": ${typed}`);
  if (form.kind === "schema") {
    lines.push(`"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": ${typed}}}`);
  }
  return `{\n  ${lines.join(",\n  ")}\n}`;
}

export function streamingBodyOf(form, model) {
  const imageUrls = form.images.map(({ url }) => url);
  return bodyOf(form, model, imageUrls, { stream: true, stream_options: { include_usage: true }, trace: true });
}

/** Whether its name finds this image in a folder. A pasted one has no file, and two files cannot share a name there. */
export const hasOwnFile = ({ fileName, url }, images) =>
  fileName !== null && images.every((other) => other.fileName !== fileName || other.url === url);

/** The key is left out, since commands get shared. Images go through a pipe, since no program's argument could hold one. */
export function curlOf(form, model) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const imageUrls = form.images.map(({ url }) => url.slice(0, url.indexOf(",") + 1) + IMAGE_GAP);
  const [first, ...rest] = bodyOf(form, model, imageUrls).split(IMAGE_GAP).map(quoted);
  const curl = [
    `curl ${quoted(CHAT.href)}`,
    "-H 'Content-Type: application/json'",
    ...(form.key ? ['-H "Authorization: Bearer $LLAMA_API_KEY"'] : []),
    rest.length ? "-d @-" : `-d ${first}`,
  ].join(" \\\n  ");
  if (!rest.length) return curl;
  const bytesOf = (image) =>
    hasOwnFile(image, form.images) ? `base64 < ${quoted(image.fileName)} | tr -d '\\n'` : `printf %s '${image.url.split(",").at(-1)}'`;
  const steps = form.images.map((image, index) => `${bytesOf(image)}\nprintf %s ${rest[index]}`);
  return `{\nprintf %s ${first}\n${steps.join("\n")}\n} | ${curl}`;
}
