import { afterAll, beforeAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { writeConfig } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { KEYS, run, runJson } from "./support.ts";

const BIG = '{"id":9007199254740993,"rate":0.12345678901234567890}';

let upstream: ReturnType<typeof startUpstream>;
let upstreams: object;
let file: string;

beforeAll(() => {
  const structuredContent = { id: JSON.rawJSON("9007199254740993") };
  upstream = startUpstream("modern", {
    tools: {
      echo: (args) => text(args),
      exact: () => ({ content: [], structuredContent }),
      fail: () => ({ ...text("It broke."), isError: true }),
      risky: () => text("ran"),
      twice: (_, { message }) =>
        message.params.requestState ? text("done") : { resultType: "input_required", requestState: "half" },
    },
  });
  upstreams = { up: { url: upstream.url, tools: { risky: { confirm: true } } } };
  file = writeConfig({ upstreams });
});
afterAll(cleanUp);

test("the result is alone on stdout, and the audit line is on stderr", async () => {
  const { code, stdout, stderr } = await run(file, "call", "up__echo", '{"a":1}');
  expect([code, stdout]).toEqual([0, '{"a":1}\n']);
  expect(JSON.parse(stderr)).toMatchObject({ caller: "anonymous", id: "up/echo", outcome: "ok" });
});

test("numbers pass unchanged in both directions", async () => {
  for (const format of [[], ["--json"]]) {
    const { stdout } = await run(file, "call", "exact", "--upstream", "up", "--args", BIG, ...format);
    expect(stdout).toContain('{"id":9007199254740993}');
    expect(upstream.calls().at(-1).raw).toContain(BIG);
  }
});

test("a tool that asks to be called again is called again", async () => {
  expect(await run(file, "call", "up__twice")).toMatchObject({ code: 0, stdout: "done\n" });
});

test("an error result, an unknown tool and a call that needs approval exit 1", async () => {
  expect(await run(file, "call", "up__fail")).toMatchObject({ code: 1, stdout: "It broke.\n" });
  expect(await runJson(file, "call", "up__nope")).toMatchObject({ code: 1, json: { error: { code: -32602 } } });
  expect(await run(file, "call", "up__risky")).toMatchObject({ code: 1, stdout: expect.stringContaining("approval") });
});

test.each(["{a:1}", "[1]", "{} --args {}"])("the arguments %s are a usage error", async (line) => {
  const before = upstream.calls().length;
  expect((await run(file, "call", "up__echo", ...line.split(" "))).code).toBe(2);
  expect(upstream.calls()).toHaveLength(before);
});

test("rules, the deployment's budgets and its audit file all apply", async () => {
  const guarded = writeConfig({
    upstreams,
    redis: { url: (await startRedis()).url },
    auth: { keys: KEYS },
    access: [{ groups: ["bots"], allow: ["up/echo"], when: "args.tenant == caller.claims.tenant" }],
    budgets: [{ name: "one", calls: 1, per: "1h" }],
    audit: { file: "audit.jsonl" },
  });
  const codes = [];
  for (const [caller, tenant] of [
    ["guest", "acme"],
    ["ci", "other"],
    ["ci", "acme"],
    ["ci", "acme"],
  ]) {
    codes.push((await run(guarded, "call", "up__echo", JSON.stringify({ tenant }), "--caller", caller)).code);
  }
  expect(codes).toEqual([1, 1, 0, 1]);
  const lines = readFileSync(join(dirname(guarded), "audit.jsonl"), "utf8")
    .trim()
    .split("\n");
  expect(lines.map((line) => JSON.parse(line).outcome)).toEqual(["unknown", "policy", "ok", "budget"]);
});
