import { expect, test } from "bun:test";
import { rules } from "@secretlint/secretlint-rule-preset-recommend";
import { findKeys } from "../../../src/gateway/results/redact/key-formats.ts";
import { seeded } from "../../support/random.ts";

const ALPHANUMERIC = [..."abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"];
// A number stands for that many random characters.
const FORMATS = [
  ["ghp_", 36],
  ["github_pat_", 22, "_", 59],
  ["glpat-", 20],
  ["npm_", 36],
  ["xoxb-1234567-", 24],
  ["https://hooks.slack.com/services/T", 8, "/B", 8, "/", 24],
  ["aws_secret_access_key=", 40],
  ["sk_live_", 24],
  ["sk-ant-api03-", 93, "AA"],
  ["shpat_", 32],
  ["lin_api_", 40],
  ["gsk_", 52],
  ["https://ann:", 12, "@host.test"],
  ["postgres://app:", 12, "@db/app"],
  ["mongodb://app:", 12, "@db/app"],
  ["mysql://app:", 12, "@db/app"],
];

test("a key is found wherever running every rule on the text finds one", () => {
  const { pick, chance } = seeded(7);
  let reported = 0;
  const context = { sharedOptions: {}, createTranslator: () => () => ({}), report: () => reported++ };
  const scanners = rules.filter(({ meta }) => meta.type === "scanner").map((rule) => rule.create(context, {}));
  const found = new Set();
  for (const format of FORMATS)
    for (let trial = 0; trial < 30; trial++) {
      const random = (length) => Array.from({ length: length - Number(chance(0.1)) }, () => pick(ALPHANUMERIC));
      const key = format.flatMap((part) => (typeof part === "number" ? random(part) : part)).join("");
      const content = pick(["", "key: ", "a\n", '"']) + key + pick(["", " b", "\n", '"']);
      reported = 0;
      for (const { file } of scanners) file?.({ content, ext: "", contentType: "text" });
      if (reported === 0) continue;
      found.add(format);
      expect([content, findKeys(content).length > 0]).toEqual([content, true]);
    }
  expect([...found]).toEqual(FORMATS);
});
