import { isObject } from "../../protocol/json.ts";
import { jsonSchemaOf } from "./openapi.ts";
import type { AdminOperation } from "./operation.ts";
import { typedNumber } from "./typed-input.ts";

const FIELDS = new WeakMap<object, Record<string, unknown>>();

/**
 * An operation's input from a query or a form, where all is text. An empty field counts as absent. What does not fit
 * its field's type, such as a repeated one, stays as it came, for the schema to judge.
 */
export function fromText({ input }: AdminOperation, fields: Record<string, string[] | undefined>): object {
  const schemas = FIELDS.getOrInsertComputed(input, () => jsonSchemaOf(input, "input").properties ?? {});
  return Object.fromEntries(
    Object.entries(fields).flatMap(([name, all = []]): [string, unknown][] => {
      const values = all.filter((value) => value !== "");
      const [first] = values;
      const type = isObject(schemas[name]) && schemas[name].type;
      if (first === undefined) return [];
      if (values.length > 1 || type === "array") return [[name, values]];
      if (type === "boolean" && /^(true|false)$/.test(first)) return [[name, first === "true"]];
      return [[name, (type === "number" ? typedNumber(first) : undefined) ?? first]];
    }),
  );
}
