import { isObject, type JsonObject, mapValues, objectOf, objectsOf } from "../../protocol/json.ts";
import { memberAs, memberOrEmpty } from "../../protocol/large-json.ts";
import { listResult } from "../../protocol/list-result.ts";
import { Code, type Reply } from "../../protocol/messages.ts";
import type { Result } from "../../protocol/result.ts";
import { randomId } from "../../runtime/random-id.ts";
import { eachYielding } from "../../runtime/yielding.ts";
import { contentFor, STRUCTURED_SINCE, withStructuredText } from "./content.ts";

const MODERN_FIELDS = ["resultType", "ttlMs", "cacheScope"];
/** Keywords whose values are data, and those whose keys are names: a `$ref` in either place is no reference. */
const DATA_KEYWORDS = new Set(["const", "enum", "default", "examples"]);
const NAME_MAPS = new Set([
  "properties",
  "patternProperties",
  "$defs",
  "definitions",
  "dependentSchemas",
  "dependencies",
]);

const needsWrapping = (schema: unknown): schema is JsonObject => isObject(schema) && schema.type !== "object";

/** The schema, with its references to its own root pointing to where it now stands. */
function rebaseRefs(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(rebaseRefs);
  if (!isObject(schema) || (typeof schema.$id === "string" && !schema.$id.startsWith("#"))) return schema;
  return mapValues(schema, (value, key) => {
    if ((key === "$ref" || key === "$dynamicRef") && typeof value === "string")
      return value.replace(/^#(?=\/|$)/, "#/properties/result");
    if (DATA_KEYWORDS.has(key)) return value;
    return NAME_MAPS.has(key) && isObject(value) ? mapValues(value, rebaseRefs) : rebaseRefs(value);
  });
}

/** SDK 1.x takes only objects as the schemas of properties. */
function withoutBooleans(schema: JsonObject): JsonObject {
  const properties = objectOf(schema.properties);
  if (Object.values(properties).every(isObject)) return schema;
  return {
    ...schema,
    properties: mapValues(properties, (value) => (isObject(value) ? value : value ? {} : { not: {} })),
  };
}

/** Before 2026-07-28 an output schema had to describe an object. Others go under `result`, as SDK 2.x puts them. */
function legacyTool(tool: JsonObject): JsonObject {
  const { inputSchema, outputSchema: output } = tool;
  const outputSchema = needsWrapping(output)
    ? { $schema: output.$schema, type: "object", properties: { result: rebaseRefs(output) }, required: ["result"] }
    : output && withoutBooleans(objectOf(output));
  const input = withoutBooleans(objectOf(inputSchema));
  // The same object is not written again.
  return input === inputSchema && outputSchema === output ? tool : { ...tool, inputSchema: input, outputSchema };
}

const legacyLists = new WeakMap<Result, Promise<Result>>();

async function translateList(result: Result): Promise<Result> {
  if (!result.outline.tools) return result.without(MODERN_FIELDS);
  const tools: JsonObject[] = [];
  await eachYielding(objectsOf(result.outline.tools), (tool) => tools.push(legacyTool(tool)));
  return listResult("tools", tools);
}

function needsOtherStructure(result: Result, outputSchema: unknown): boolean {
  const structuredContent = memberOrEmpty(result.outline, "structuredContent");
  return structuredContent !== undefined && (!isObject(structuredContent) || needsWrapping(outputSchema));
}

async function withLegacyStructure(result: Result, outputSchema: unknown): Promise<Result> {
  const structuredContent = memberOrEmpty(result.outline, "structuredContent");
  // Some servers write null for a field that they do not use.
  if (structuredContent === null && outputSchema === undefined) return result.without(["structuredContent"]);
  return (isObject(structuredContent) ? result : await withStructuredText(result)).edit((value) => {
    // Not by assignment: the member's setter would change what the wrapper holds.
    Object.defineProperty(value, "structuredContent", { value: memberAs(value, "structuredContent", "result") });
  });
}

export function legacyReply(
  method: string,
  version: string,
  { result, error, untranslated, outputSchema }: Reply,
): Reply | Promise<Reply> {
  if (untranslated) return { error: untranslated };
  if (error) {
    const isNotFound =
      method.startsWith("resources/") &&
      method !== "resources/directory/read" &&
      error.code === Code.invalidParams &&
      "uri" in objectOf(error.data);
    return { error: isNotFound ? { ...error, code: Code.legacyResourceNotFound } : error };
  }
  // The gateway keeps a list's `Result` for as long as the list stands, so each is translated once.
  if (method.endsWith("/list") && method !== "tasks/list")
    return legacyLists.getOrInsertComputed(result, translateList).then((result) => ({ result }));
  const plain = result.without(MODERN_FIELDS);
  const isOfTool = method === "tools/call" || method === "tasks/result";
  if (isOfTool && needsOtherStructure(plain, outputSchema))
    return withLegacyStructure(plain, outputSchema).then(async (changed) => ({
      result: await contentFor(changed, version),
    }));
  if (version >= STRUCTURED_SINCE || !(isOfTool || method === "prompts/get")) return { result: plain };
  return contentFor(plain, version).then((result) => ({ result }));
}

/** 2025-11-25 wants an id on a URL elicitation, which 2026-07-28 has dropped. */
export function legacyQuestion(params: unknown): JsonObject | undefined {
  if (!isObject(params)) return undefined;
  return params.mode === "url" ? { elicitationId: randomId(), ...params } : params;
}
