import { expect, test } from "bun:test";
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/sdk/types.js";
import { canonicalDigest } from "../../src/protocol/canonical-bytes.ts";
import { canonical, digest, parseExact, TooDeep } from "../../src/protocol/json.ts";
import { JsonScanner, scanJson } from "../../src/protocol/json-scanner.ts";
import { elementsOf, endOfString, partsOf } from "../../src/protocol/json-spans.ts";
import { decodeHeaderValue, encodeHeaderValue } from "../../src/protocol/mirrored-headers.ts";
import { includesText, Result } from "../../src/protocol/result.ts";
import { LEGACY_VERSIONS } from "../../src/protocol/versions.ts";
import { seeded } from "../support/random.ts";

const NUMBERS = [
  "0",
  "-0",
  "999999999999999",
  "9999999999999999",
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
    for (const [key, text] of partsOf(loose))
      members.push(`${JSON.stringify(key)}:${JSON.stringify(parseExact(text))}`);
    expect(Array.from(partsOf(Buffer.from(loose)), ([key, part]) => [key, String(part)])).toEqual([...partsOf(loose)]);
    expect(`{${members.join(",")}}`).toBe(compact);
  }
});

test("a long string in bytes ends where it does in text, whatever it escapes", () => {
  const random = seeded(12);
  for (let run = 0; run < 3000; run++) {
    const piece = () => random.pick(['"', "\\", "\\\\", "\n", "x".repeat(random.int(0, 120))]);
    const written = JSON.stringify(Array.from({ length: random.int(0, 8) }, piece).join(""));
    expect(endOfString(Buffer.from(`[${written},"a"]`), 1)).toBe(written.length);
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

/** Cut into chunks at random places. */
function scanned(text, random) {
  const scanner = new JsonScanner(100);
  const bytes = Buffer.from(text);
  for (let at = 0, size = 0; at < bytes.length; at += size) {
    size = random.pick([1, 2, 7, 500, 20_000]);
    scanner.push(bytes.subarray(at, at + size));
  }
  return scanner.finish();
}

test("the scanner refuses damaged JSON exactly when JSON.parse does", () => {
  const { value, random } = generator(6);
  const accepts = (parse) =>
    Promise.try(parse).then(
      () => true,
      () => false,
    );
  const extra = ["", "NaN", "0", "-", "e", ".", "\\u12", "tru", "\t"];
  return Promise.all(
    Array.from({ length: 5000 }, async () => {
      const [, text] = value(3);
      const at = random.int(0, text.length);
      const damaged = text.slice(0, at) + random.pick([...extra, ...PIECES]) + text.slice(at + random.int(0, 2));
      const expected = await accepts(() => JSON.parse(damaged));
      expect([damaged, await accepts(() => scanned(damaged, random))]).toEqual([damaged, expected]);
    }),
  );
});

test("every byte in a long string is taken or refused as JSON.parse does, wherever it stands", () => {
  const accepts = (parse) => {
    try {
      parse();
      return true;
    } catch {
      return false;
    }
  };
  for (const around of [" ", "!", "]", "\xff"]) {
    for (let byte = 0; byte < 256; byte++) {
      for (let at = 0; at < 9; at++) {
        const text = `"${around.repeat(at)}${String.fromCharCode(byte)}${around.repeat(8)}"`;
        const isTaken = accepts(() => scanJson([Buffer.from(text, "latin1")]).finish());
        expect([text, isTaken]).toEqual([text, accepts(() => JSON.parse(text))]);
      }
    }
  }
});

test("any text of a few tokens is taken or refused as JSON.parse does, wherever it is cut", () => {
  const random = seeded(9);
  const tokens = [...'[[]]{}},,::""-+.eE01\\ \n\0', '"a":', '"\\u12aF"', "\\u00", "true", "false", "null", "123456"];
  const outcome = (parse) => {
    try {
      parse();
      return "parsed";
    } catch (error) {
      return error.name;
    }
  };
  const wrong = [];
  let parsed = 0;
  for (let run = 0; run < 6000; run++) {
    const inner = Array.from({ length: random.int(1, 5) }, () => random.pick(tokens)).join("");
    const text = random.pick([inner, `[${inner}]`, `[[1,${inner}]]`, `{"a":${inner}}`, `{${inner}}`, `"${inner}"`]);
    const expected = outcome(() => JSON.parse(text));
    const cuts = [[...text], [text], [text.slice(0, run % text.length), text.slice(run % text.length)]];
    if (cuts.some((chunks) => outcome(() => scanJson(chunks).finish()) !== expected)) wrong.push(text);
    if (expected === "parsed") parsed++;
  }
  expect(wrong).toEqual([]);
  expect(parsed).toBeGreaterThan(500);
});

test("the scanner counts the same values, and finds the same bulk and batches, wherever the chunks end", () => {
  const { value, random } = generator(10);
  // An empty array counts as two.
  const count = (part) =>
    typeof part !== "object" || part === null
      ? 1
      : Object.values(part).reduce((sum, inner) => sum + count(inner), part.length === 0 ? 2 : 1);
  const [digits, spaces] = ["7".repeat(40_000), " \n".repeat(20_000)];
  const awkward = [`-${digits}.${digits}e-${digits}`, `[${spaces}]`, `{${spaces}"a":[${spaces}1,2]}`, "[1,2.5,-3,4]"];
  for (let run = 0; run < 10; run++) {
    const element = () => (random.chance(0.01) ? random.pick(awkward) : value(4)[1]);
    const text = `[${Array.from({ length: 1500 }, element)}]`;
    const [cut, whole] = [scanned(text, random), scanJson(text)];
    expect(cut.values).toBe(count(JSON.parse(text)));
    const spansOf = (bulk) => bulk.skeleton().parts.flatMap((part) => (part.size ? [part.start, part.end] : []));
    expect(spansOf(cut)).toEqual(spansOf(whole.finish()));
    const batches = whole.batches.map((batch) => [JSON.parse(`[${Buffer.concat(batch.pieces)}]`), batch.values]);
    expect(batches.flatMap(([elements]) => elements)).toEqual(JSON.parse(text));
    for (const [elements, values] of batches) expect(values).toBe(count(elements) - 1);
  }
});

test.each(["[[{}]]", '[[{"a":1}]]', '{"a":[ [ ] ]}'])("the scanner finds %s three deep, wherever it is cut", (text) => {
  for (const chunks of [[text], [...text]]) {
    expect(scanJson(chunks, 3).finish().size).toBe(text.length);
    expect(() => scanJson(chunks, 2).finish()).toThrow(TooDeep);
  }
});

test("a large result keeps its bytes, is edited around its bulk, and reads as the same value", () => {
  const { value, random, string } = generator(7);
  for (let run = 0; run < 100; run++) {
    const long = JSON.stringify(string().padEnd(20_000, random.pick(['"', "\\", "x"])));
    const rows = Array.from({ length: 300 }, () => value(2)[1]).join();
    const text = `{"content": [{"uri":"a","text":${long}}],"structuredContent" :{"2":[${rows}],"1":${long}}}`;
    const result = Result.from(scanned(text, random).skeleton());
    expect(result.text).toBe(text);
    expect(['"uri"', "absent"].map((wanted) => includesText(result.payload, wanted))).toEqual([true, false]);
    const edited = result.edit((copy) => Object.assign(copy.content[0], { uri: "b" }));
    expect(edited.text).toContain(rows);
    expect(JSON.parse(edited.text)).toEqual(JSON.parse(text.replace('"uri":"a"', '"uri":"b"')));
    expect(JSON.stringify(result.outline)).toBe(JSON.stringify(JSON.parse(text)));
  }
});

test("a large value's digest is that of its canonical text", async () => {
  const { value, random } = generator(8);
  const keys = [
    "a",
    "a!",
    "",
    "é",
    "\\u00e9",
    "\\/",
    "\\n",
    "\\u0041",
    "\\ud83d\\ude00",
    "\uffee",
    "\\ud800",
    '\\"',
    "10",
    "9",
  ];
  const object = (count, key) => `{${Array.from({ length: count }, () => `"${key()}": ${value(2)[1]}`)}}`;
  for (let run = 0; run < 30; run++) {
    const rows = Array.from({ length: 100 }, () => object(random.int(0, 20), () => random.pick(keys)));
    const wide = object(run === 0 ? 20_000 : 0, () => random.int(0, 15_000));
    const text = `{"rows":[${rows}],"wide":${wide}}`;
    const found = await canonicalDigest(scanned(text, random).skeleton().parse(parseExact));
    expect(found).toBe(digest(canonical(parseExact(text))));
  }
});

test.each([
  [
    String.raw`{"a":[9],"b":{"tools":[8]},"c":"tools","t\u006fols": [ {"x":[1,"],\""]} , 1.0,[] ],"d":[7]}`,
    [String.raw`{"x":[1,"],\""]}`, "1.0", "[]"],
  ],
  ['{"tools":[ ]}', []],
  ['{"tools":{"a":[1],"b":2}}', []],
  ['{"tools":null,"other":[1]}', []],
])("the elements of the list in %s are found", (text, elements) => {
  expect([...elementsOf(text, "tools")]).toEqual(elements);
});

test("a large message may start with a byte order mark, as a small one may, wherever its chunks end", () => {
  const bytes = Buffer.from('\ufeff {"a":1}');
  for (const at of [1, 2, 3, 4])
    expect(
      scanJson([bytes.subarray(0, at), bytes.subarray(at)])
        .finish()
        .skeleton().text,
    ).toBe('{"a":1}');
  expect(() => scanJson(" \ufeff{}").finish()).toThrow(SyntaxError);
});

test("canonical JSON sorts as text the keys that an object would order or treat in its own way", () => {
  const sorted = '{"":0,"-1":[{"10":1,"9":2,"a":3}],"0":null,"__proto__":{"a":1.0,"b":2},"toJSON":"x"}';
  expect(
    canonical(parseExact('{"toJSON":"x","0":null,"__proto__":{"b":2,"a":1.0},"-1":[{"a":3,"9":2,"10":1}],"":0}')),
  ).toBe(sorted);
  expect([canonical(undefined), canonical({ b: undefined, a: [undefined] })]).toEqual(["null", '{"a":[null]}']);
});
