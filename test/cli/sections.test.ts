import { afterAll, expect, test } from "bun:test";
import { loadConfig } from "../../src/config/load.ts";
import { runCli, writeConfig } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";

afterAll(cleanUp);

test("suspend and usage read only the sections that they use", async () => {
  const config = {
    listen: "0.0.0.0:0",
    redis: { url: (await startRedis()).url },
    include: ["gone.json"],
    upstreams: { crm: { url: "http://127.0.0.1:1/", headers: { Authorization: "${NOT_SET}" } } },
    auth: { keys: [{ caller: "ci", key: "${file:gone}" }] },
    budgets: [{ name: "daily", calls: 1, resets: "day", match: ["crm/*"] }],
  };
  const run = (written, ...args) => runCli([...args, "--config", writeConfig(written)]);
  for (const args of [["suspend", "ci"], ["usage"], ["usage", "reset", "ci", "--budget", "daily"]]) {
    expect(await run(config, ...args)).toMatchObject({ code: 0, stderr: "" });
  }
  const mistaken = await run({ ...config, redis: { ...config.redis, password: "${NOT_SET}" }, reddis: {} }, "usage");
  expect(mistaken.code).toBe(2);
  expect(mistaken.stderr).toMatch(/redis\.password: the variable NOT_SET is not set.*\n.*reddis: unknown key/);
});

test.each([
  ["block style", "auth:\n  keys:\n# note\n    - caller: a\n\naccess:\n- allow: [a]\nhistory:\n  calls: none\n", 9],
  ["with CRLF", "auth:\r\n  anonymous: true\r\nhistory:\r\n  calls: none\r\n", 4],
  ["with an anchor", "auth:\n  keys:\n    - claims: &c { calls: none }\nhistory: *c\n", 3],
  [
    "with a tab on a line",
    "auth:\n  keys:\n    - caller: a\n\t\n      key: b\n  jwt: []\nhistory:\n  calls: none\n",
    8,
  ],
  ["with a bracket that starts a line", "access:\n  [{ allow: [a] },\n]\nhistory:\n  calls: none\n", 5],
  ["flow style", "# {\n{\nauth:\n  {},\nhistory:\n  { calls: none }\n}\n", 6],
])("YAML, %s: a section that is passed over changes nothing of the others", async (_, text, line) => {
  const file = `${scratchDir()}/switchyard.yaml`;
  await Bun.write(file, text);
  const { problems } = await loadConfig(file, {}, ["history"]).catch((error) => error);
  expect(problems).toMatchObject([{ line, path: "history.calls" }]);
});
