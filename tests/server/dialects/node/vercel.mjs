// Uses three scripted servers as an application would, and prints what each use gave as one JSON object.
import { createOpenAI } from "@ai-sdk/openai";
import { generateObject, generateText, stepCountIs, streamObject, streamText, tool } from "ai";
import { z } from "zod";

const [caller, talker, reporter] = process.argv.slice(2).map((url) => createOpenAI({ baseURL: `${url}/v1`, apiKey: "none" }));
const settings = { temperature: 0, maxRetries: 0, maxOutputTokens: 200 };
const tide = tool({
  description: "The tide at a port.",
  inputSchema: z.object({ port: z.string() }),
  execute: async ({ port }) => `Calm at ${port} 🌊`.slice(0, -1), // Cut in the middle of the emoji.
});

async function streamed(options) {
  let failure;
  const result = streamText({ ...options, onError: ({ error }) => (failure = error) });
  await result.consumeStream();
  if (failure) throw failure;
  return { steps: await result.steps, response: await result.response, text: await result.text };
}

async function uses(model, run) {
  const loop = await run({ ...settings, model: model(caller), prompt: "Go.", tools: { tide }, stopWhen: stepCountIs(3) });
  const messages = [{ role: "user", content: "Go." }];
  const first = await run({ ...settings, model: model(talker), messages });
  messages.push(...first.response.messages, { role: "user", content: "Again." });
  const second = await run({ ...settings, model: model(talker), messages });
  const overflow = await run({ ...settings, model: model(talker), prompt: "z".repeat(9000) }).catch((error) => error);
  return {
    ports: loop.steps.map((step) => step.toolCalls.map((call) => call.input.port)),
    text: second.text,
    overflow: [overflow.statusCode, overflow.isRetryable, overflow.message],
  };
}

const results = [];
for (const model of [(provider) => provider("local"), (provider) => provider.chat("local")]) {
  const wish = { ...settings, model: model(reporter), prompt: "Go.", schema: z.object({ port: z.string(), metres: z.number() }) };
  results.push({ ...(await uses(model, generateText)), object: (await generateObject(wish)).object });
  let object;
  for await (object of streamObject(wish).partialObjectStream);
  results.push({ ...(await uses(model, streamed)), object });
}
console.log(JSON.stringify(results));
