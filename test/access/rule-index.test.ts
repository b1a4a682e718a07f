import { expect, test } from "bun:test";
import { compileRule } from "../../src/access/rule.ts";
import { RuleIndex } from "../../src/access/rule-index.ts";
import { allowMatcher, denyMatcher, foldedIds, spellingsOf } from "../../src/access/uri-spellings.ts";
import { matcher } from "../../src/config/pattern.ts";
import { seeded } from "../support/random.ts";

const PARTS = [
  "a",
  "docs",
  "Docs",
  "%64ocs",
  "é",
  "%C3%A9",
  "顧客",
  "/",
  "/",
  "//",
  "\\",
  "?",
  "&",
  "k=1",
  "#",
  ".md",
  " ",
];

test("the index finds the rules that trying every pattern finds", () => {
  const { int, pick, chance } = seeded(25);
  const some = (most, make) => Array.from({ length: int(1, most) }, make);
  const path = (parts) => some(4, () => pick(parts)).join("");
  const pattern = () =>
    pick(["up/", "*", "up/resource:file:///", "*/resource:FILE:/"]) + path([...PARTS, "*", "*", "*"]);
  let [found, bySpelling] = [0, 0];
  for (let round = 0; round < 40; round++) {
    const rules = some(60, () => ({ [pick(["allow", "deny", "ask"])]: some(3, pattern) })).map(compileRule);
    const [index, among] = [new RuleIndex(rules), rules.filter(() => chance(0.8))];
    const fitting = (fits) =>
      among.filter((rule) => rule.patterns.some((text) => fits(text, rule))).map(({ index }) => index);
    for (let trial = 0; trial < 50; trial++) {
      const tool = `up/${path(PARTS)}`;
      expect(index.rulesFor(tool, new Set(among)).map(({ index }) => index)).toEqual(
        fitting((text) => matcher([text])(tool)),
      );

      const uri = `file:///${path(PARTS)}`;
      const [id, folded] = [`up/resource:${uri}`, foldedIds("up/resource:", spellingsOf(uri))];
      const expected = fitting((text, { effect }) =>
        effect === "allow" ? allowMatcher(text)(id) : matcher([text])(id) || denyMatcher(text)(folded),
      );
      expect(index.rulesForResource("up", uri, new Set(among), true).map(({ index }) => index)).toEqual(expected);
      found += expected.length;
      bySpelling += expected.filter((at) => !matcher(rules[at].patterns)(id)).length;
    }
  }
  expect(Math.min(found - bySpelling, bySpelling)).toBeGreaterThan(300);
});
