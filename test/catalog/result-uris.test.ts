import { expect, test } from "bun:test";
import { UriPrefix } from "../../src/catalog/uris.ts";
import { scanJson } from "../../src/protocol/json-scanner.ts";
import { Result } from "../../src/protocol/result.ts";
import { seeded } from "../support/random.ts";

const prefix = new UriPrefix("up");
const small = (text) => new Result(JSON.parse(text), text);
const URIS = ["", "doc://é’", "ui://a", "ui:/", "skill://a/b", "UI://a", "http://a", "HTTPS://a", "httpx:", 'a"\\'];

/** Each function gives a pair: JSON as an upstream might write it, and the same as the caller must get it. */
function writer(random) {
  const same = (text) => [text, text];
  const space = () => random.pick(["", "", " ", "\n  "]);
  const escaped = (character) => {
    if (random.chance(0.1)) return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
    return character === "/" && random.chance(0.5) ? "\\/" : JSON.stringify(character).slice(1, -1);
  };
  const written = (text) => [...text].map(escaped).join("");
  const string = (text) => same(`"${written(text)}"`);
  const long = () => (random.chance(0.05) ? 'é\\"uri\\\\'.repeat(random.int(100, 9000)) : "");
  const joined = (open, parts, close) => {
    const comma = `${space()},${space()}`;
    return [0, 1].map((side) => open + parts.map((part) => part[side]).join(comma) + close);
  };
  const list = (item, most) => joined("[", Array.from({ length: random.int(0, most) }, item), "]");
  const object = (...members) => {
    const shuffled = members.map((member) => [random.next(), member]).sort(([a], [b]) => a - b);
    const parts = shuffled.map(([, [key, value]]) => {
      const start = `"${written(key)}"${space()}:${space()}`;
      return value.map((side) => start + side);
    });
    return joined("{", parts, "}");
  };
  const uri = (changes) => {
    const value = random.pick(URIS);
    const scheme = /^(ui|skill):\/\//.exec(value)?.[0] ?? "";
    const added = !changes(value) ? "" : scheme ? "switchyard/up/" : "switchyard://up/";
    const [before, after] = [written(scheme), written(value.slice(scheme.length)) + long()];
    return ["uri", [`"${before}${after}"`, `"${before}${added}${after}"`]];
  };
  const never = () => false;
  const decoy = () => object(["type", string("resource_link")], uri(never));
  const others = () => [
    ["uris", string("doc://1")],
    ["text", same(`"${long()}"`)],
    ["size", same("1.0")],
    ["_meta", object(["content", list(decoy, 1)], uri(never))],
  ];
  const holder = (changes, ...more) =>
    object(...Array.from({ length: random.int(0, 2) }, () => uri(changes)), ...more, ...others());
  const block = () => {
    if (random.chance(0.1))
      return random.pick([same("null"), string("uri"), list(block, 2), object(["uri", same("7")])]);
    const type = random.pick(["resource_link", "resource", "text", "resource_links"]);
    const changesIn = (wanted) => (value) => type === wanted && !/^https?:/i.test(value);
    return holder(changesIn("resource_link"), ["type", string(type)], ["resource", holder(changesIn("resource"))]);
  };
  return (most) =>
    object(
      ["content", list(block, most)],
      ["contents", list(() => holder(() => true), most)],
      ["messages", list(() => object(["content", block()], uri(never)), most)],
      ["structuredContent", object(["content", list(decoy, most)])],
    );
}

function large(text, random) {
  const bytes = Buffer.from(text);
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
    chunks.push(bytes.subarray(at, at + random.int(1, 200_000)));
  return Result.from(scanJson(chunks).finish().skeleton());
}

test("a result gets the prefixes, and keeps every other byte, however it is written", async () => {
  const random = seeded(11);
  const write = writer(random);
  for (let run = 0; run < 200; run++) {
    const [sent, expected] = write(run % 20 === 0 ? 100 : 2);
    expect((await prefix.inResult(small(sent))).payload).toBe(expected);
    const result = await prefix.inResult(large(sent, random));
    expect(result.text).toBe(expected);
    expect(JSON.stringify(result.outline)).toBe(JSON.stringify(JSON.parse(expected)));
  }
});

test("a link gets its prefix wherever a chunk ends in it", async () => {
  const text = (added) =>
    String.raw`{"content":[{"name":"${"x".repeat(900)}\\"},{"ur\u0069":"\u0075i:\/\/${added}${"a".repeat(200)}\n","type":"resource_link"}]}`;
  const bytes = Buffer.from(" ".repeat(20_000) + text("") + " ".repeat(20_000));
  for (let at = 20_900; at < bytes.length - 20_000; at++) {
    const result = Result.from(
      scanJson([bytes.subarray(0, at), bytes.subarray(at)])
        .finish()
        .skeleton(),
    );
    expect((await prefix.inResult(result)).text).toBe(text("switchyard/up/"));
  }
});

test("of two types the last counts, and a key that is only written with escapes is found", async () => {
  const named = async (block) => (await prefix.inResult(small(`{"content":[${block}]}`))).outline.content[0].uri;
  expect(await named('{"type":"text","uri":"a","type":"resource_link"}')).toBe("switchyard://up/a");
  expect(await named('{"type":"resource_link","uri":"a","type":"text"}')).toBe("a");
  expect(await named('{"type":"resource_link","ur\\u0069":"a"}')).toBe("switchyard://up/a");
});

test("a result with no URI to change is the same result", async () => {
  const result = small('{"content":[{"type":"resource_link","uri":"https://example.com"}]}');
  expect(await prefix.inResult(result)).toBe(result);
});
