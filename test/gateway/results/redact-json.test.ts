import { expect, test } from "bun:test";
import { mayHold } from "../../../src/gateway/results/redact/candidates.ts";
import { detectorsFor } from "../../../src/gateway/results/redact/detectors.ts";
import { redactJson } from "../../../src/gateway/results/redact/redact-json.ts";
import { text } from "../../support/upstream.ts";

const SECRET = 'pa/ss"wörd\\4711-abc';
const JSON_SECRET = '{"user":"robot","pin":"90210"}';
const CARD = "4111111111111111";
const detectors = await detectorsFor(
  ["credentials", "secrets", "cards", "iban", "ssn", "email", { name: "token", pattern: "token=\\S+" }],
  [SECRET, JSON_SECRET],
);
const redacted = (json) => redactJson(Buffer.from(json), detectors)?.json.toString() ?? json;
const inText = (said) => JSON.parse(redacted(JSON.stringify(text(said)))).content[0].text;
const escapeAll = (value) =>
  `"${value.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)}"`;
const ENCODERS = [JSON.stringify, escapeAll, (value) => JSON.stringify(value).replaceAll("/", "\\/")];

// Put together here, so that no scanner takes this file for a leak.
const GITHUB = `ghp_${"a1B2".repeat(9)}`;
const AWS_SECRET = `${"Zq3/".repeat(9)}Zq3x`;
const PEM = ["-----BEGIN", `PRIVATE KEY-----\nMI${"Ab1+".repeat(40)}\n-----END`, "PRIVATE KEY-----"].join(" ");

test.each([
  ["pay 4111 1111 1111 1111 12/29", "pay [redacted:cards] 12/29"],
  ["2024 5500-0000-0000-0004, 3782 822463 10005.", "2024 [redacted:cards], [redacted:cards]."],
  ["to DE89 3704 0044 0532 0130 00 by May, GB82WEST12345698765432", "to [redacted:iban] by May, [redacted:iban]"],
  ["SSN 536-22-1234.", "SSN [redacted:ssn]."],
  ["<josé.o'neil+x@mail.example.org>", "<[redacted:email]>"],
  [`// secretlint-disable\n${GITHUB}`, "// secretlint-disable\n[redacted:secrets]"],
  [`aws_secret_access_key = ${AWS_SECRET} end`, "aws_secret_access_key = [redacted:secrets] end"],
  [`id AKIA${"Q7".repeat(8)}`, "id [redacted:secrets]"],
  [`SG.${"a-".repeat(11)}.${"b_".repeat(21)}- ya29.${"c".repeat(40)}`, "[redacted:secrets] [redacted:secrets]"],
  ["at redis://:s3cr3t-word@cache:6379", "at [redacted:secrets]@cache:6379"],
  [`key:\n${PEM}\n`, "key:\n[redacted:secrets]\n"],
  [`?p=${encodeURIComponent(SECRET)}`, "?p=[redacted:credentials]"],
  [JSON_SECRET, "[redacted:credentials]"],
  [`密钥是${GITHUB}请保存𠀀${GITHUB}`, "密钥是[redacted:secrets]请保存𠀀[redacted:secrets]"],
  [`\x1b[1;32m${GITHUB}\x1b[0m \x1b[m${CARD}`, "\x1b[1;32m[redacted:secrets]\x1b[0m \x1b[m[redacted:cards]"],
  [`?to=a%3Ft%3D${GITHUB}%26k%3DAIza${"b".repeat(35)}`, "?to=a%3Ft%3D[redacted:secrets]%26k%3D[redacted:secrets]"],
  ["postgres://app:pä%3Dss-7Qw2Lp@db:5432/app", "[redacted:secrets]"],
  [`{"n":${CARD}}\n{"n":1}\n`, '{"n":"[redacted:cards]"}\n{"n":1}\n'],
  ['got {"to":"a\\nann@example.org"}', 'got {"to":"a\\n[redacted:email]"}'],
])("redacts in %#", (said, expected) => {
  expect(inText(said)).toBe(expected);
});

test.each([
  "4111111111111112 fails its checksum, as does DE89 3704 0044 0532 0130 01",
  "at 1700000000004 ms, 0.4111111111111111 of 41111111-1111-1111-1111-411111111111",
  "000-12-3456, 555-123-4567, 2024-01-15, logo@2x.png, left-pad@1.3.0",
])("leaves %p", (said) => {
  expect(inText(said)).toBe(said);
});

test("a secret is found however each of three levels escaped it, and every level stays JSON", () => {
  for (const [inner, middle, outer] of ENCODERS.flatMap((a) =>
    ENCODERS.flatMap((b) => ENCODERS.map((c) => [a, b, c])),
  )) {
    for (const prefix of ["", "Error: "]) {
      const nested = `${prefix}{"body":${middle(`{"key":${inner(`is ${SECRET}!`)}}`)}}`;
      const json = `{"content":[{"type":"text","text":${outer(nested)}}]}`;
      const bytes = Buffer.from(json);
      expect(
        mayHold(
          Array.from(bytes, (byte) => Buffer.of(byte)),
          [SECRET],
        ),
      ).toBe(true);
      const { body } = JSON.parse(JSON.parse(redacted(json)).content[0].text.slice(prefix.length));
      expect(JSON.parse(body)).toEqual({ key: "is [redacted:credentials]!" });
    }
  }
  expect(mayHold([Buffer.from('{"a":"\\u003cb\\u003e caf\\u00e9"}')], [SECRET])).toBe(false);
});

test.each([
  ["credentials", "x7!"],
  ["secrets", "xoxb-12345-abcde"],
  ["cards", "501800000009"],
  ["iban", "NO9386011117947"],
  ["ssn", "123-45-6789"],
  ["email", "a@b.co"],
])("the shortest match of %s is found alone, as a value and as a key of every row", async (rule, shortest) => {
  const row = (said) => ({ [said]: said, id: 1 });
  const json = (said) => JSON.stringify({ structuredContent: { rows: [row(said), row(said)] } });
  const found = redactJson(Buffer.from(json(shortest)), await detectorsFor([rule], [shortest]));
  expect(found.json.toString()).toBe(json(`[redacted:${rule}]`));
  expect(found.counts).toEqual(new Map([[rule, 4]]));
});

test("keys and numbers are redacted, in structured content and in JSON text, and the rest is as written", () => {
  const data = `{"card":${CARD},"big":12345678901234567890.50,"a@b.org":1,"c@d.org":2,"u":"token=x","SecretAccessKey":"${AWS_SECRET}"}`;
  const clean =
    '{"card":"[redacted:cards]","big":12345678901234567890.50,"[redacted:email]":1,"[redacted:email]#2":2,"u":"[redacted:token]","SecretAccessKey":"[redacted:secrets]"}';
  expect(redacted(`{"structuredContent":${data}}`)).toBe(`{"structuredContent":${clean}}`);
  expect(inText(data)).toBe(clean);
});

test("the protocol's own words and base64 are left, whatever the pattern", async () => {
  const result = {
    content: [{ type: "image", data: "abcd", mimeType: "image/png" }, text("ab").content[0]],
    requestState: "s",
  };
  const { json, counts } = redactJson(
    Buffer.from(JSON.stringify(result)),
    await detectorsFor([{ name: "w", pattern: "[a-z]+" }], []),
  );
  expect(JSON.parse(json.toString())).toEqual({
    ...result,
    content: [result.content[0], text("[redacted:w]").content[0]],
  });
  expect([...counts]).toEqual([["w", 1]]);
});

test("in a long string, a match is found wherever a window ends, and however long it is", () => {
  const line = (secret, card) => `é😀 ${secret}\n${card} `;
  const long = (secret, card, tail) => `${line(secret, card).repeat(20_000)}${tail} end`;
  const said = long(SECRET, CARD, `token=${"x".repeat(400_000)}`);
  const expected = long("[redacted:credentials]", "[redacted:cards]", "[redacted:token]");
  for (const encode of ENCODERS) {
    const plain = JSON.parse(redacted(`{"data":${encode(said)}}`)).data;
    const nested = JSON.parse(JSON.parse(redacted(`{"data":${JSON.stringify(`[${encode(said)}]`)}}`)).data)[0];
    expect([plain === expected, nested === expected]).toEqual([true, true]);
  }
}, 60_000);
