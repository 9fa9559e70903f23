// A program on Vercel's AI SDK, with its default settings, that knows nothing of Onward. Each argument is one user turn.

import { readFile } from "node:fs/promises";

import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const tools = {
  read_file: tool({
    description: "Reads a text file.",
    inputSchema: z.object({ path: z.string() }),
    execute: ({ path }) => readFile(path, "utf8"),
  }),
};

const messages = [];
for (const prompt of process.argv.slice(2)) {
  messages.push({ role: "user", content: prompt });
  const result = streamText({
    model: openai("scripted"),
    system: "You review notes.",
    messages,
    tools,
    stopWhen: stepCountIs(500),
    onError: ({ error }) => {
      console.error(error);
      process.exitCode = 1;
    },
  });
  console.log(await result.text);
  messages.push(...(await result.responseMessages));
}
