import { expect, test } from "bun:test";
import { parse } from "yaml";
import { composeYaml } from "../../src/config/parse/yaml-document.ts";

const many = (item) => Array.from({ length: 1100 }, (_, i) => item(i));
const STYLES = {
  block: many((i) => `  - caller: c${i} # note\n    groups: *g\n${i % 7 ? "" : "\n# gap\n"}`).join(""),
  "flow items": many((i) => `- { caller: c${i}, groups: ${i % 400 ? "*g" : `&g [g${i}]`} }\n`).join(""),
  "block scalar": many(
    (i) => `  - |\n    - not an item ${i}\n\n  - text\n    - on two lines\n  - - nested\n    - "a\n      - b"\n  -\n`,
  ).join(""),
  "two lists": `  a:\n${many((i) => `  - a${i}\n`).join("")}  "b":\n${many((i) => `  - b${i}\n`).join("")}  c:\n${many((i) => `  - c${i}\n`).join("")}`,
  "text that looks like a list": `  a: |\n${many((i) => `    - a: b: ${i}\n`).join("")}  b:\n${many((i) => `    - b${i}\n`).join("")}`,
  "quoted text that looks like a list": `  "a\n${many((i) => `  - b${i}\n`).join("")}  c"\n`,
  flow: `  [${many((i) => (i % 2 ? `{ caller: c${i} }` : `c${i}`)).join(",\n  ")},]\n`,
};

test.each(Object.entries(STYLES))("a long list in %s style is read as the library reads it whole", (_, list) => {
  const text = `x: &g [a]\nkeys:\n${list}after: *g\n`;
  const { document, error } = composeYaml(text);
  expect(error).toBeUndefined();
  expect(document.toJS({ maxAliasCount: -1 })).toEqual(parse(text, { maxAliasCount: -1 }));
});

test("a mistake early in a long list keeps its place", () => {
  const text = `keys:\n${many((i) => (i === 9 ? "  - a: b: c\n" : "  - a: b\n")).join("")}`;
  expect(composeYaml(text).error.pos[0]).toBe(text.indexOf("b: c"));
});
