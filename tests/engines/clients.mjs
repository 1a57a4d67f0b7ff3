// The official Node client, told nothing but OPENAI_BASE_URL. Prints what it was answered, as JSON.
import { createRequire } from "node:module";

const OpenAI = createRequire(`${process.cwd()}/`)("openai").default;
const client = new OpenAI();
const model = (await client.models.list()).data[0].id;
const ask = { model, messages: [{ role: "user", content: "What is the capital of France?" }], temperature: 0 };

const whole = await client.chat.completions.create({ ...ask, max_tokens: 6 });
const streamed = await client.chat.completions.stream({ ...ask, max_tokens: 6 }).finalContent();
const legacy = await client.completions.create({ model, prompt: "one, two,", max_tokens: 1, temperature: 0 });
const response = await client.responses.create({ model, input: ask.messages, max_output_tokens: 16, temperature: 0 });
const refusal = await client.chat.completions.create({ ...ask, model: "none" }).catch((error) => error.status);

console.log(JSON.stringify([whole.choices[0].message.content, streamed, legacy.choices[0].text, response.output_text, refusal]));
