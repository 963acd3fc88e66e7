// Run by test_typescript.py, which records the same requests from Python and sets EXPECTED_COUNTS.
import assert from "node:assert/strict";
import { test } from "node:test";

import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

const expectedCounts: Record<string, number> = JSON.parse(process.env.EXPECTED_COUNTS ?? "{}");
const prompt = `Where is order ${crypto.randomUUID()}?`;
// JavaScript sends `0.0` as `0`, `1.0` as `1`, and the property `2` first.
const schema = {
  type: "object" as const,
  properties: {
    score: { type: "number", minimum: 0.0, maximum: 1.0, multipleOf: 1e-7 },
    2: { type: "string" },
  },
};

async function countWithAnthropic(content: string) {
  const response = await new Anthropic().messages.countTokens({
    model: "claude-sonnet-4-6",
    messages: [{ role: "user", content }],
    tools: [{ name: "rate", input_schema: schema }],
  });
  return response.input_tokens;
}

const counters = {
  anthropic: () => countWithAnthropic(prompt),
  async openai() {
    const response = await new OpenAI().responses.inputTokens.count({
      model: "gpt-5",
      input: prompt,
      tools: [{ type: "function", name: "rate", parameters: schema, strict: false }],
    });
    return response.input_tokens;
  },
  async gemini() {
    // On the Developer API, the SDK counts no tools.
    const response = await new GoogleGenAI({}).models.countTokens({
      model: "gemini-2.5-flash",
      contents: [
        { role: "user", parts: [{ text: prompt }] },
        { role: "model", parts: [{ functionCall: { name: "rate", args: { score: 1.0 } } }] },
      ],
    });
    return response.totalTokens;
  },
  async "vertex-gemini"() {
    // Without `apiKey`, a project in the environment makes the SDK fetch an OAuth token.
    const client = new GoogleGenAI({ vertexai: true, apiKey: process.env.GEMINI_API_KEY });
    const response = await client.models.countTokens({
      model: "gemini-2.5-flash",
      contents: prompt,
      config: { tools: [{ functionDeclarations: [{ name: "rate", parametersJsonSchema: schema }] }] },
    });
    return response.totalTokens;
  },
};

for (const [name, countTokens] of Object.entries(counters)) {
  test(`${name} returns the recorded count`, async () => {
    const count = await countTokens();
    if (process.env.FORCE_VCR) {
      assert.ok(count! > 0);
    } else {
      assert.equal(count, expectedCounts[name]);
    }
  });
}

test("a miss is an API error", { skip: !process.env.SWALLOW_MISS }, async () => {
  await assert.rejects(countWithAnthropic("Never recorded"), /No fixture for this request/);
});
