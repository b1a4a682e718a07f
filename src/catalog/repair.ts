import { z } from "zod";
import { isNumber, isObject, type JsonObject, mapValues, objectsOf, plainNumber } from "../protocol/json.ts";
import { checkHeaderAnnotations, isEmptyArray, providerObjection, repairInputSchema } from "./input-schema.ts";
import { flawOf } from "./schema-flaws.ts";

// Strict clients reject a whole list for one bad field. Each function here repairs its item in place, or throws.

type Shape = Record<string, (value: unknown) => boolean>;

const isString = (value: unknown): boolean => typeof value === "string";
const isBoolean = (value: unknown): boolean => typeof value === "boolean";
const isStrings = (value: unknown): boolean => Array.isArray(value) && value.every(isString);
const isOneOf = (choices: unknown[]) => (value: unknown) => choices.includes(value);
const isFraction = (value: unknown): boolean => {
  const number = plainNumber(value);
  return typeof number === "number" && number >= 0 && number <= 1;
};
const TIME = z.iso.datetime({ offset: true });
const hasAll = (key: string) => (value: unknown) =>
  Array.isArray(value) && value.every((item) => isObject(item) && isString(item[key]));

const ITEM: Shape = {
  title: isString,
  description: isString,
  mimeType: isString,
  size: isNumber,
  icons: hasAll("src"),
  arguments: hasAll("name"),
  annotations: isObject,
  execution: isObject,
  outputSchema: isObject,
  _meta: isObject,
};
const ANNOTATIONS: Shape = {
  title: isString,
  readOnlyHint: isBoolean,
  destructiveHint: isBoolean,
  idempotentHint: isBoolean,
  openWorldHint: isBoolean,
  audience: (value) => Array.isArray(value) && value.every(isOneOf(["user", "assistant"])),
  priority: isFraction,
  lastModified: (value) => TIME.safeParse(value).success,
};
const ICON: Shape = { mimeType: isString, sizes: isStrings, theme: isOneOf(["light", "dark"]) };
const ARGUMENT: Shape = { title: isString, description: isString, required: isBoolean };
const SCHEMA: Shape = { properties: isObject, required: isStrings, $schema: isString };

function dropInvalid(item: unknown, shape: Shape): void {
  if (!isObject(item)) return;
  for (const key in shape) if (key in item && !shape[key]?.(item[key])) delete item[key];
}

function repairItem(item: JsonObject): void {
  dropInvalid(item, ITEM);
  dropInvalid(item.annotations, ANNOTATIONS);
  dropInvalid(item.execution, { taskSupport: isOneOf(["required", "optional", "forbidden"]) });
  for (const icon of objectsOf(item.icons)) dropInvalid(icon, ICON);
  for (const argument of objectsOf(item.arguments)) dropInvalid(argument, ARGUMENT);
}

function repairSchema(schema: JsonObject): void {
  dropInvalid(schema, SCHEMA);
  if (!isObject(schema.properties)) return;
  schema.properties = mapValues(schema.properties, (one) => (isObject(one) || isBoolean(one) ? one : {}));
}

export function repairTool(tool: JsonObject, warn: (text: string) => void): void {
  repairItem(tool);
  const schema = isEmptyArray(tool.inputSchema ?? []) ? {} : tool.inputSchema;
  if (isObject(schema)) repairInputSchema(schema);
  if (!isObject(schema) || ![schema.type ?? "object"].flat().includes("object")) {
    throw new Error("its inputSchema does not describe an object");
  }
  schema.type = "object";
  tool.inputSchema = schema;
  repairSchema(schema);
  schema.properties ??= {};
  checkHeaderAnnotations(schema);
  const objection = providerObjection(schema);
  if (objection) warn(`some model providers refuse its inputSchema: ${objection}`);
  if (!isObject(tool.outputSchema)) return;
  repairSchema(tool.outputSchema);
  const flaw = flawOf(tool.outputSchema);
  if (flaw === undefined) return;
  delete tool.outputSchema;
  warn(`listed without its outputSchema: ${flaw}`);
}

/** Undefined for one that lacks what clients require. */
export function repairServerInfo(info: unknown): JsonObject | undefined {
  if (!isObject(info) || !isString(info.name) || !isString(info.version)) return undefined;
  repairItem(info);
  dropInvalid(info, { websiteUrl: isString });
  return info;
}

export const repairPrompt = repairItem;

export function repairResource(resource: JsonObject): void {
  repairItem(resource);
  if (!isString(resource.name)) resource.name = resource.uri ?? resource.uriTemplate;
}
