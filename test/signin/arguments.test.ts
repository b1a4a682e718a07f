import { expect, test } from "bun:test";
import { argumentList } from "../../src/signin/pages/arguments.ts";

const nested = (value, depth) => (depth > 0 ? nested([value], depth - 1) : value);

test("arguments are indented, but deep nesting cannot multiply the page, and hides nothing", () => {
  const deep = nested(Array(10_000).fill(0), 200);
  const page = `${argumentList({ plain: [1, [2]], deep })}`;
  expect(page).toContain("[\n  1,\n  [\n    2\n  ]\n]");
  expect(page).toContain(JSON.stringify(deep));
  expect(page.length).toBeLessThan(25_000);
});
