import { afterEach, expect, test } from "bun:test";
import { isRunning, startChild } from "../support/child.ts";
import { MAIN, runCli, writeConfig } from "../support/proxy.ts";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { childServer } from "../upstream/support.ts";
import { run, runJson } from "./support.ts";

afterEach(cleanUp);

const COMMANDS = [
  "serve",
  "check",
  "tools",
  "call",
  "explain",
  "calls",
  "audit",
  "replay",
  "console",
  "approvals",
  "key",
  "keys",
  "grant",
  "usage",
  "suspend",
  "sign-out",
  "disconnect",
  "lock",
  "backup",
];

test("--help names every command, and each has its own", async () => {
  const [all, ...each] = await Promise.all([[], ...COMMANDS].map((name) => runCli([name, "--help"].flat())));
  expect(all.stdout.match(/(?<=^ {2})[a-z][a-z-]*/gm)).toEqual([...COMMANDS, "help"]);
  for (const help of each) expect(help).toMatchObject({ code: 0, stdout: expect.stringContaining("--json") });
});

test.each(["check", "tools", "call x", "lock"])(
  "%s gives a bad config's problems as JSON, and exits 2",
  async (line) => {
    const file = writeConfig({ upstreams: { a: { url: "nowhere" } }, budgest: [] });
    const { code, json } = await runJson(file, ...line.split(" "));
    expect(code).toBe(2);
    expect(json.ok).toBe(false);
    expect(json.problems).toHaveLength(2);
    expect(json.problems[0]).toMatchObject({ file, line: expect.any(Number), path: "upstreams.a.url" });
  },
);

function withChild() {
  // With `saveMs` it outlives the end of its input, so that only a signal ends it.
  const { config, noted } = childServer({ saveMs: 1 });
  const running = () => noted("start").filter(({ pid }) => isRunning(pid));
  return { file: writeConfig({ upstreams: { child: config } }), noted, running };
}

test.each(["check --connect", "tools", "lock"])("%s leaves no child behind, and logs nothing", async (line) => {
  const { file, noted, running } = withChild();
  expect(await run(file, ...line.split(" "))).toMatchObject({ code: 0, stderr: "" });
  expect(noted("start")).toHaveLength(1);
  expect(noted("tools/call")).toEqual([]);
  expect(running()).toEqual([]);
});

test.each(["check", "call other__tool"])("%s starts no child that it does not need", async (line) => {
  const { file, noted } = withChild();
  await run(file, ...line.split(" "));
  expect(noted("start")).toEqual([]);
});

test("Ctrl-C ends a call and its child, and the call is still recorded", async () => {
  const { file, noted, running } = withChild();
  const command = startChild([process.execPath, MAIN, "call", "child__never", "--config", file]);
  await until(() => noted("tools/call").length > 0);
  expect(running()).toHaveLength(1);
  command.signal("SIGINT");
  expect(await command.exited).toBe(1);
  expect(running()).toEqual([]);
  expect(command.output.stderr).toContain('"outcome":"cancelled"');
});

test.each(["", "2>&1"])("a large result is whole on a slow pipe %s", async (redirect) => {
  const size = 3_000_000;
  const upstream = startUpstream("modern", { tools: { big: () => text("x".repeat(size)) } });
  const file = writeConfig({ upstreams: { up: { url: upstream.url } }, audit: { file: false } });
  const script = `"$@" ${redirect} | { head -c 1 >/dev/null; sleep 2.5; wc -c; }`;
  const shell = startChild(["sh", "-c", script, "sh", process.execPath, MAIN, "call", "up__big", "--config", file]);
  await shell.exited;
  expect(Number(shell.output.stdout)).toBeGreaterThanOrEqual(size);
});

test.each(["check --bogus", "call", "usage --by nothing"])("a wrong command line is JSON too: %s", async (line) => {
  const { code, json } = await runJson(writeConfig({}), ...line.split(" "));
  expect(code).toBe(2);
  expect(json).toEqual({ ok: false, problems: [{ message: expect.stringMatching(/option|argument/) }] });
});

test("an upstream's text cannot steer a terminal through --json", async () => {
  const description = "a\x9b2J\u202eb";
  const upstream = startUpstream("modern", { tools: { get: { description } } });
  const { stdout, json } = await runJson(writeConfig({ upstreams: { up: { url: upstream.url } } }), "tools");
  expect(stdout).toContain("a\\u009b2J\\u202eb");
  expect(json.tools[0].description).toBe(description);
});

test("serve refuses --toolset without --stdio, where it would serve every tool", async () => {
  const { code, stderr } = await runCli(["serve", "--toolset", "sales"]);
  expect([code, stderr]).toEqual([2, expect.stringContaining("need --stdio")]);
});
