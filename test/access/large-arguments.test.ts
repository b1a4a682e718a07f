import { expect, test } from "bun:test";
import { celArguments, conditionKeysOf } from "../../src/access/cel-values.ts";
import { compileCondition } from "../../src/config/condition.ts";
import { parseExact } from "../../src/protocol/json.ts";
import { JsonScanner } from "../../src/protocol/json-scanner.ts";
import { unreadBulk } from "../../src/protocol/large-json.ts";

const rows = Array.from({ length: 1000 }, (_, at) => at);

function largeArguments() {
  const scanner = new JsonScanner(64);
  scanner.push(
    Buffer.from(JSON.stringify({ rows, mode: "a", one: { rows }, same: { rows }, other: { rows: [...rows, 1] } })),
  );
  const args = scanner.finish().skeleton().parse(parseExact);
  expect(unreadBulk(args, "rows")).toBeDefined();
  return args;
}

function evaluate(source, args) {
  const condition = compileCondition(source);
  return condition.evaluate({ args: celArguments(args, conditionKeysOf(condition.keys)), caller: new Map() });
}

// Each of these would be false if the CEL library took the empty value that stands for an unread member.
test.each([
  "size(args.rows) == 1000",
  "args['ro' + 'ws'][999] == 999",
  "args.?rows.orValue([]).size() == 1000",
  "999 in args.rows",
  "args.rows.exists(row, row == 999)",
  "args.one.all(key, size(args.one[key]) == 1000)",
  "args.one != args.other",
  "args.one != {'rows': []}",
  "{'rows': []} != args.one",
  "!(args.one in [args.other])",
  "args.one == {'rows': args.same.rows}",
  "{'rows': args.same.rows} == args.one",
])("a condition sees the whole of a large member: %s", (source) => {
  expect(evaluate(source, largeArguments())).toBe(true);
  expect(evaluate(source, JSON.parse(JSON.stringify(largeArguments())))).toBe(true);
});

test.each(["args.mode == 'a'", "'mode' in args", "size(args) == 5", "args.exists(key, key == 'mode')"])(
  "a condition parses no large member that it does not read: %s",
  (source) => {
    const args = largeArguments();
    expect(evaluate(source, args)).toBe(true);
    expect(unreadBulk(args, "rows")).toBeDefined();
  },
);

const nearly100 = (json) => parseExact(json.replaceAll("N", "100.00000000000000001"));

test.each([
  ["100 in args.a", '{"a":[1,N]}'],
  ["args.a == [1, 100]", '{"a":[1,N]}'],
  ["args.a != {'b': 1, 'c': 100}", '{"a":{"b":1,"c":N}}'],
  ["args == {'a': [100]}", '{"a":[N]}'],
  ["args == {'a': {'b': 100}}", '{"a":{"b":N}}'],
  ["args.a == args.b", '{"a":{"b":1,"c":100},"b":{"b":1,"c":N}}'],
  ["args.a == args.b", '{"a":[1,N],"b":[1,N]}'],
])("an ambiguous value fails a comparison of the list or map that holds it: %s with %s", (source, json) => {
  expect(() => evaluate(source, nearly100(json))).toThrow("ambiguous");
});

test.each(["size(args.a) == 2", "args.a[0] == 1", "1 in args.a", "args.b.c == 1", "'d' in args.b"])(
  "an ambiguous value fails no condition that does not come to it: %s",
  (source) => expect(evaluate(source, nearly100('{"a":[1,N],"b":{"c":1,"d":N}}'))).toBe(true),
);
