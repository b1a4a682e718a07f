import { expect, test } from "bun:test";
import { indentedJson } from "../../src/runtime/printable.ts";

const nested = (value, depth) => (depth > 0 ? nested([value], depth - 1) : value);

test("JSON is indented, but deep nesting cannot multiply its length, and hides nothing", () => {
  expect(indentedJson([1, [2]])).toBe("[\n  1,\n  [\n    2\n  ]\n]");
  const deep = nested(Array(10_000).fill(0), 200);
  expect(indentedJson(deep)).toBe(JSON.stringify(deep));
});
