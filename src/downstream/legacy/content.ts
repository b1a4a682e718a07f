import { isObject, type JsonObject, objectOf, objectsOf } from "../../protocol/json.ts";
import { JsonScanner } from "../../protocol/json-scanner.ts";
import { memberOrEmpty, setBulk } from "../../protocol/large-json.ts";
import type { Result } from "../../protocol/result.ts";
import { appendToList, mapList } from "../../protocol/result-lists.ts";
import type { Payload } from "../../runtime/payload.ts";
import { slicesOf } from "../../runtime/yielding.ts";

// A client rejects a whole result for one block that its revision lacks, and by then the tool has run.

/** The first revision with structured content and resource links. Revisions are dates, so they compare as text. */
export const STRUCTURED_SINCE = "2025-06-18";

const NEWER_BLOCKS = new Map<unknown, { since: string; asText(block: JsonObject): string }>([
  [
    "audio",
    {
      since: "2025-03-26",
      asText: ({ mimeType }) => `[Audio (${mimeType}) was left out: this client's protocol revision has no audio.]`,
    },
  ],
  [
    "resource_link",
    {
      since: STRUCTURED_SINCE,
      asText: ({ type, annotations, _meta, icons, ...link }) => `Resource link: ${JSON.stringify(link)}`,
    },
  ],
]);

function isTooNew(block: unknown, version: string): boolean {
  return version < (NEWER_BLOCKS.get(objectOf(block).type)?.since ?? "");
}

function blockFor(block: unknown, version: string): unknown {
  if (!isObject(block) || !isTooNew(block, version)) return block;
  return { type: "text", text: NEWER_BLOCKS.get(block.type)?.asText(block), annotations: block.annotations };
}

function messageFor(message: unknown, version: string): unknown {
  const { content } = objectOf(message);
  return isTooNew(content, version) ? { ...objectOf(message), content: blockFor(content, version) } : message;
}

/** The questions of a round, of which a request for sampling has blocks in its messages. */
export function questionsFor(questions: JsonObject, version: string): JsonObject {
  if (version >= STRUCTURED_SINCE) return questions;
  for (const question of Object.values(questions)) {
    const params = objectOf(objectOf(question).params);
    params.messages &&= objectsOf(params.messages).map((message) => messageFor(message, version));
  }
  return questions;
}

async function textBlockOf(json: Payload): Promise<JsonObject> {
  if (typeof json === "string") return { type: "text", text: json };
  const scanner = new JsonScanner(1);
  scanner.push(Buffer.from('"'));
  // Read as Latin-1, the bytes of other characters pass through unchanged, wherever a slice ends.
  for await (const slice of slicesOf(json))
    scanner.push(Buffer.from(JSON.stringify(slice.toString("latin1")).slice(1, -1), "latin1"));
  scanner.push(Buffer.from('"'));
  const block = { type: "text" };
  setBulk(block, "text", scanner.finish());
  return block;
}

/** Adds the structured content as text, unless the result has text. */
export async function withStructuredText(result: Result): Promise<Result> {
  let hasText = false;
  await mapList(result, "content", (block) => {
    hasText ||= objectOf(block).type === "text";
    return block;
  });
  return hasText ? result : appendToList(result, "content", await textBlockOf(result.payloadOf("structuredContent")));
}

/** The result of a tool or a prompt, in which what the client's revision lacks has become text. */
export async function contentFor(result: Result, version: string): Promise<Result> {
  if (version >= STRUCTURED_SINCE) return result;
  if (memberOrEmpty(result.outline, "messages"))
    return mapList(result, "messages", (message) => messageFor(message, version));
  const isStructured = isObject(memberOrEmpty(result.outline, "structuredContent"));
  return mapList(isStructured ? await withStructuredText(result) : result, "content", (block) =>
    blockFor(block, version),
  );
}
