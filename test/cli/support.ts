import { runCli } from "../support/proxy.ts";
import { freePort } from "../support/wait.ts";

export const run = (file, ...args) => runCli([...args, "--config", file]);

/** With `--json`, stdout holds one JSON value and nothing else. */
export async function runJson(file, ...args) {
  const outcome = await run(file, ...args, "--json");
  return { ...outcome, json: JSON.parse(outcome.stdout) };
}

export const deadUrl = () => `http://127.0.0.1:${freePort()}/mcp`;

export const KEYS = [
  { caller: "ci", key: "key-of-ci-0123456789", groups: ["bots"], claims: { tenant: "acme" } },
  { caller: "guest", key: "key-of-guest-0123456789" },
];
