import { afterEach, expect, test } from "bun:test";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../support/clients.ts";
import { runCli, runProxy, writeConfig } from "../support/proxy.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";

afterEach(cleanUp);

const START = Date.UTC(2026, 5, 1);
const lineAt = (second, caller, id, more = {}) =>
  `${JSON.stringify({ v: 1, time: new Date(START + second * 1000), caller, groups: [], method: "tools/call", id, outcome: "ok", cost: 1, ...more })}\n`;

function fileOf(lines, name = "audit.jsonl") {
  const file = join(scratchDir(), name);
  writeFileSync(file, name.endsWith(".gz") ? Bun.gzipSync(lines.join("")) : lines.join(""));
  return file;
}

async function replayed(config, ...args) {
  const { stdout, stderr, code } = await runCli(["replay", "--json", "--config", writeConfig(config), ...args]);
  expect(code, stderr).toBe(0);
  const { calls, ...changes } = JSON.parse(stdout);
  const rows = Object.entries(changes).flatMap(([change, rows]) =>
    rows.map((row) => `${change} ${row.caller} ${row.id} ${row.calls} ${row.cause}`),
  );
  return { calls, rows, stderr };
}

test("it shows who would newly be denied, asked, over budget or allowed, and touches nothing", async () => {
  const upstream = startUpstream("modern");
  const dataDir = join(scratchDir(), "data");
  const audit = join(scratchDir(), "new.jsonl");
  const config = {
    dataDir,
    audit: { file: audit },
    upstreams: { up: { url: upstream.url, tools: { read: { labels: ["private"] }, old: { disabled: true } } } },
    access: [
      { allow: ["*"] },
      { deny: ["up/export"], callers: ["ci"] },
      { ask: ["up/pay"], when: "args.amount > 500" },
      { ask: ["up/mail"], when: "'private' in seen" },
      { deny: ["up/read"], mode: "observe" },
      { deny: ["up/tenant"], when: "caller.claims.tenant == 'x'" },
    ],
    budgets: [{ name: "burst", calls: 2, per: "1m", match: ["up/list"] }],
  };
  const older = fileOf(
    [0, 2, 61, 63].map((second) => lineAt(second, "ann", "up/list")),
    "audit.1.gz",
  );
  const newer = fileOf([
    lineAt(1, "ann", "up/list"),
    lineAt(2, "ci", "up/export"),
    lineAt(3, "ann", "up/export", { outcome: "unknown", rule: "access[0]" }),
    lineAt(4, "ann", "up/pay", { arguments: { amount: 600 } }),
    lineAt(5, "ann", "up/pay", { arguments: { amount: 5 } }),
    lineAt(6, "ann", "up/pay", { argumentsDigest: "x" }),
    lineAt(7, "ann", "up/pay", { arguments: { amount: "[redacted]" } }),
    lineAt(8, "ann", "up/mail"),
    lineAt(9, "ann", "up/read"),
    lineAt(10, "ann", "up/mail"),
    lineAt(11, "bob", "up/mail"),
    lineAt(12, "jwt:cy", "up/tenant"),
    lineAt(13, "bob", "up/old"),
    lineAt(14, "bob", "up/list", { outcome: "policy", reason: "The caller is suspended." }),
    "not a line\n",
    lineAt(4000, "ann", "up/mail"),
  ]);
  const { calls, rows, stderr } = await replayed(config, newer, older);
  expect(rows).toEqual([
    "denied ci up/export 1 access[1]",
    "denied bob up/old 1 not in the config",
    "asked ann up/pay 1 access[2]",
    "asked ann up/mail 1 access[3]",
    'overBudget ann up/list 1 budget "burst"',
    "allowed ann up/export 1 ",
    "observed ann up/read 1 access[4]",
    "unjudged ann up/pay 2 arguments",
    "unjudged jwt:cy up/tenant 1 claims",
  ]);
  expect(calls).toBe(18);
  expect(stderr).toContain("replayed, up to 2026-06-01");
  expect(stderr).toContain("1 lines that are no audit lines");
  expect([upstream.received.length, existsSync(dataDir), existsSync(audit)]).toEqual([0, false, false]);
});

test("it agrees with what a server did, from its history", async () => {
  const done = () => text("done");
  const upstream = startUpstream("modern", { tools: { read: done, send: done } });
  const upstreams = { up: { url: upstream.url, tools: { read: { labels: ["private"] } } } };
  const strict = {
    upstreams,
    access: [{ allow: ["*"] }, { deny: ["up/send"], when: "'private' in seen && args.to != 'me'" }],
    budgets: [{ name: "few", calls: 3, per: "1h" }],
  };
  const dataDir = scratchDir();
  const proxy = await runProxy({ ...strict, dataDir, history: {}, audit: { arguments: "full" } });
  const client = await connect("modern", proxy.url);
  for (const [tool, to] of [["send"], ["read"], ["send", "you"], ["send", "me"], ["read"]])
    await client.callTool({ name: `up__${tool}`, arguments: { to } });
  expect(await replayed(strict, "--admin-url", proxy.admin)).toMatchObject({ calls: 5, rows: [] });
  await proxy.stop();
  const before = readdirSync(dataDir);
  expect((await replayed({ upstreams }, "--from", proxy.file)).rows.sort()).toEqual([
    "allowed anonymous up/read 1 ",
    "allowed anonymous up/send 1 ",
  ]);
  expect(readdirSync(dataDir)).toEqual(before);
});

test("a caller's text stays text, and a missing file is named", async () => {
  const config = writeConfig({ upstreams: { up: { url: "http://127.0.0.1:9/mcp" } }, access: [{ allow: ["up/a"] }] });
  const { stdout } = await runCli(["replay", "--config", config, fileOf([lineAt(0, "\u001b[2Jann", "up/b")])]);
  expect(stdout).toContain("Newly denied: 1 call");
  expect(stdout).not.toContain("\u001b");
  const missing = await runCli(["replay", "--config", config, "nothing.jsonl"]);
  expect([missing.code, missing.stderr]).toEqual([2, expect.stringContaining("Cannot read nothing.jsonl")]);
});

test("long files that follow each other or run side by side are judged in the order of time", async () => {
  const seconds = Array.from({ length: 24_000 }, (_, second) => second);
  const files = Object.values(Object.groupBy(seconds, (second) => `${second % 2} ${second < 14_000}`));
  const names = files.reverse().map((some) => fileOf(some.map((second) => lineAt(second, "ann", "up/read"))));
  // A line that is judged late counts at the time of the latest, and would be one too many there.
  const config = { upstreams: { up: { command: "true" } }, budgets: [{ name: "slow", calls: 2, per: "1s" }] };
  expect(await replayed(config, ...names)).toMatchObject({ calls: 24_000, rows: [] });
});
