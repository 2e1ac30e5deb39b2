// Uses five servers through Ollama's client as an application would, and prints what each use gave as one JSON object.
import { readFileSync } from "node:fs";
import { Ollama } from "ollama";

const [picture, ...hosts] = process.argv.slice(2);
const [reporter, caller, talker, seer, embedder] = hosts.map((host) => new Ollama({ host }));
const ask = { model: "local", messages: [{ role: "user", content: "Go." }], options: { temperature: 0, num_predict: 200 } };
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

const format = object({ port: { type: "string" }, metres: { type: "number" } });
const report = await reporter.chat({ ...ask, format, think: true, options: { ...ask.options, confidence: true } });

const tools = [{ type: "function", function: { name: "tide", parameters: object({ port: { type: "string" } }) } }];
const { message } = await caller.chat({ ...ask, tools });
const results = message.tool_calls.map(({ function: { name, arguments: { port } } }) => ({
  role: "tool",
  tool_name: name,
  content: `Calm at ${port}`,
}));
await caller.chat({ ...ask, tools, messages: [...ask.messages, message, ...results] });

const stream = [];
for await (const part of await talker.chat({ ...ask, stream: true })) stream.push(part);

const images = [new Uint8Array(readFileSync(picture))];
const seen = await seer.chat({ ...ask, messages: [{ ...ask.messages[0], images }], options: { num_predict: 1 } });
const { embeddings } = await embedder.embed({ model: "local", input: ["One.", "Two."] });
const refusal = await talker.pull({ model: "other" }).catch((error) => [error.status_code, error.message]);
console.log(JSON.stringify({ report, stream, seen, embeddings, refusal }));
