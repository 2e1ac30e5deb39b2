// Talking to the server.

import { CHAT } from "./request.js";

export class Refusal extends Error {
  constructor(status, error) {
    super(error?.message ?? `The server answered ${status}.`);
    this.status = status;
    this.error = error ?? {};
  }
}

export class LostConnection extends Error {}

/** Each browser has its own words for this, and none are of use. */
function lose() {
  throw new LostConnection();
}

async function send(url, key, options) {
  // A header holds bytes, and the server compares them with the key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${bytes}` }) };
  const response = await fetch(url, { headers, ...options }).catch(lose);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error);
}

const read = async (url, key, signal) => (await send(url, key, { signal })).json().catch(lose);

function modelOf(props) {
  return {
    name: props.model_alias,
    context: props.default_generation_settings.n_ctx,
    defaults: props.default_generation_settings.params,
    sees: props.modalities.vision,
    hasConfidence: props.confidence === true,
  };
}

/** Behind a router, it also has the `choices`. One that is not loaded has no `context`, unless it `mayLoad`. */
export async function fetchModel({ key, chosen }, signal, mayLoad) {
  const props = await read("props", key, signal);
  if (props.role !== "router") return modelOf(props);
  const { data } = await read("v1/models", key, signal);
  const isLoaded = ({ status }) => status.value === "loaded";
  const entry = data.find(({ id }) => id === chosen) ?? data.find(isLoaded) ?? data[0];
  if (!entry) throw new Refusal(404, { message: "This server has no models." });
  const routed = { name: entry.id, choices: data.map(({ id }) => id) };
  if (!mayLoad && !isLoaded(entry)) {
    return { ...routed, defaults: {}, sees: entry.architecture.input_modalities.includes("image"), hasConfidence: true };
  }
  return { ...modelOf(await read(`props?model=${encodeURIComponent(entry.id)}`, key, signal)), ...routed };
}

/** Yields the chunks that have arrived together. */
export async function* chat(body, key, signal) {
  const response = await send(CHAT, key, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read().catch(lose)).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice("data: ".length)));
    if (lines.includes("data: [DONE]")) return;
  }
  lose();
}
