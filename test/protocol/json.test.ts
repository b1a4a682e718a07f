import { expect, test } from "bun:test";
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/sdk/types.js";
import { canonical, parseExact, TooDeep } from "../../src/protocol/json.ts";
import { eachMember } from "../../src/protocol/json-spans.ts";
import { decodeHeaderValue, encodeHeaderValue } from "../../src/protocol/mirrored-headers.ts";
import { outline } from "../../src/protocol/outline.ts";
import { Result } from "../../src/protocol/result.ts";
import { LEGACY_VERSIONS } from "../../src/protocol/versions.ts";
import { seeded } from "../support/random.ts";

const NUMBERS = [
  "0",
  "-0",
  "7",
  "-12.5",
  "1.0",
  "1e3",
  "1E+400",
  "9007199254740993",
  "0.12345678901234567890",
  "0.0000001",
];
const PIECES = [
  '"',
  "\\",
  "\\\\",
  "{",
  "}",
  "[",
  "]",
  ",",
  ":",
  "1.0",
  " ",
  "\n",
  "é",
  "世",
  "😀",
  "result",
  "=?base64?",
  "?=",
];

function generator(seed) {
  const random = seeded(seed);
  const string = () => Array.from({ length: random.int(0, 5) }, () => random.pick(PIECES)).join("");
  /** The same value as compact and as loosely spaced text. */
  const value = (depth, kind = random.int(depth > 0 ? 0 : 2, 4)) => {
    if (kind > 1)
      return Array(2).fill([random.pick(NUMBERS), JSON.stringify(string()), random.pick(["true", "null"])][kind - 2]);
    const gap = () => random.pick(["", " ", "\r\n\t"]);
    const items = Array.from({ length: random.int(0, 4) }, (_, index) => {
      const [compact, loose] = value(depth - 1);
      const key = kind === 0 ? JSON.stringify(`k${index}${string()}`) : "";
      return key ? [`${key}:${compact}`, `${gap()}${key}${gap()}:${gap()}${loose}${gap()}`] : [compact, gap() + loose];
    });
    return [0, 1].map((form) => "{["[kind] + items.map((item) => item[form]).join(",") + "}]"[kind]);
  };
  return { random, string, value };
}

test("any JSON is written out again with every number as it came", () => {
  const { value } = generator(1);
  for (let run = 0; run < 3000; run++) {
    const [compact, loose] = value(4);
    expect(JSON.stringify(parseExact(loose))).toBe(compact);
  }
});

test("the members of any object are found whole", () => {
  const { value } = generator(2);
  for (let run = 0; run < 3000; run++) {
    const [compact, loose] = value(4, 0);
    const members = [];
    eachMember(loose, (key, text) => members.push(`${JSON.stringify(key)}:${JSON.stringify(parseExact(text))}`));
    expect(`{${members.join(",")}}`).toBe(compact);
  }
});

test("adding and removing a result's fields leaves the rest as it was", () => {
  const { value } = generator(3);
  for (let run = 0; run < 1000; run++) {
    const [compact, loose] = value(3, 0);
    const added = new Result(JSON.parse(loose), loose).withDefaults({ resultType: "complete" });
    expect(JSON.parse(added.text)).toEqual({ resultType: "complete", ...JSON.parse(loose) });
    expect(JSON.stringify(added.without(["resultType"]).exact())).toBe(compact);
  }
});

test("damaged JSON is refused exactly when JSON.parse refuses it", () => {
  const { value, random } = generator(4);
  const outcome = (parse, text) =>
    Promise.try(parse, text).then(
      () => "parsed",
      (error) => error.name,
    );
  return Promise.all(
    Array.from({ length: 3000 }, async () => {
      const [text] = value(3, 0);
      const at = random.int(0, text.length);
      const damaged = text.slice(0, at) + random.pick(["", ...PIECES]) + text.slice(at + random.int(0, 2));
      expect(await outcome(parseExact, damaged)).toBe(await outcome(JSON.parse, damaged));
    }),
  );
});

test("depth counts brackets, and not those inside strings", () => {
  expect(parseExact('[[{"a":"[[[[\\"[["}]]', 3)).toEqual([[{ a: '[[[["[[' }]]);
  expect(() => parseExact('[[{"a":[]}]]', 3)).toThrow(TooDeep);
});

test("canonical text ignores the order of keys, and keeps large numbers apart", () => {
  expect(canonical(parseExact('{"b":[{"y":1,"x":2}],"a":9007199254740993}'))).toBe(
    '{"a":9007199254740993,"b":[{"x":2,"y":1}]}',
  );
});

test("any text survives a header", () => {
  const { string } = generator(5);
  for (let run = 0; run < 2000; run++) {
    const text = string();
    expect(decodeHeaderValue(new Headers({ name: encodeHeaderValue(text) }).get("name"))).toBe(text);
  }
});

test("the legacy versions are those of SDK 1.x", () => {
  expect(LEGACY_VERSIONS).toEqual(SUPPORTED_PROTOCOL_VERSIONS);
});

test("an outline has a message's shape and its result's whole text, without the bulk", () => {
  const { value, random, string } = generator(6);
  for (let run = 0; run < 1000; run++) {
    const long = JSON.stringify(string().padEnd(2000, random.pick(['"', "\\", "x"])));
    const [[kept, loose], [, structured]] = [value(3), value(3, random.int(0, 1))];
    const members = [
      `"content": [{"type":"text","text":${long}}]`,
      `"structuredContent" : ${structured}`,
      `"requestState":${long}`,
      `"_meta":{"content":[${long}],"result":${loose}}`,
    ];
    const result = `{${members.toSorted(() => random.next() - 0.5).join(",")}}`;
    const envelope = ['"id":"result"', `"result": ${result}`, `"other":{"structuredContent":${structured}}`];
    const found = outline(`{${envelope.toSorted(() => random.next() - 0.5).join(" , ")}}`);
    expect(found.result).toBe(result);
    expect(JSON.parse(found.skeleton)).toEqual({
      id: "result",
      other: { structuredContent: JSON.parse(structured) },
      result: {
        content: [{ type: "text", text: "" }],
        structuredContent: structured.startsWith("[") ? [] : {},
        requestState: JSON.parse(long),
        _meta: { content: [JSON.parse(long)], result: JSON.parse(kept) },
      },
    });
    expect(() =>
      JSON.parse(outline(`{"result":${result}}`.slice(0, -random.int(1, result.length))).skeleton),
    ).toThrow();
  }
});
