import { join } from "node:path";
import { ADMIN_TOKEN } from "../../test/support/admin.ts";
import { scratchDir } from "../../test/support/scratch.ts";
import { costOf } from "../measure.ts";
import type { Deployment } from "./deployment.ts";
import { newKey } from "./requests.ts";

/** Each command with what it must print. A word in capitals stands for something of the deployment. */
export const COMMANDS = {
  "--version": ".",
  "key someone": "swy_",
  check: "is valid",
  "check --connect": "tickets-1",
  "tools --caller CALLER": "__get_invoice",
  "call TOOL ARGS --caller CALLER": "hello",
  "explain TOOL ARGS --caller CALLER": "daily",
  "explain TOOL ARGS --caller CALLER --admin-url ADMIN": "daily",
  calls: "-bot-",
  "calls --caller nobody --json": "[",
  "calls AUDIT": "-bot-",
  "audit verify --partial AUDIT": "lines",
  "audit export": '"v"',
  replay: "Replayed",
  "replay AUDIT": "Replayed",
  console: "sign-in?link=",
  approvals: "/echo",
  "approvals approve APPROVAL": "pproved",
  "keys create someone": "swy_",
  "keys list": "-bot-",
  "keys list --admin-url ADMIN": "-bot-",
  "keys revoke KEY": "evoked",
  "grant CALLER daily 5 --for 1h": "daily",
  "grant --list": "month end",
  usage: "-bot-",
  "usage reset CALLER --loops": "-bot-",
  "suspend SUSPENDED": "-bot-",
  "suspend --list": "-bot-",
  "sign-out PERSON --admin-url ADMIN": "person.",
  "disconnect CALLER --admin-url ADMIN": "-bot-",
  "lock --upstream tickets-1": "tools",
  "backup FOLDER": "copy",
};

const WORDS: Record<string, (site: Deployment) => Promise<string> | string> = {
  CALLER: ({ keys }) => keys[0].caller,
  SUSPENDED: ({ keys }) => keys.at(-1).caller,
  PERSON: ({ people }) => `sso:${people[2]}`,
  TOOL: ({ names }) => `${names[7]}__echo`,
  ARGS: () => '{"text":"hello","amount":1}',
  ADMIN: ({ proxy }) => proxy.admin,
  AUDIT: ({ audit }) => audit,
  APPROVAL: (site) => site.hold(),
  KEY: newKey,
  FOLDER: () => join(scratchDir(), "copy"),
};

export async function runCommand(site: Deployment, command: string) {
  const args = await Promise.all(command.split(" ").map((word) => WORDS[word]?.(site) ?? word));
  const env = { ...process.env, SWITCHYARD_CONFIG: site.file, SWITCHYARD_ADMIN_TOKEN: ADMIN_TOKEN };
  const { cpuMs, peakMb } = await costOf([process.execPath, site.main, ...args], COMMANDS[command], env);
  return { cpuMs, other: peakMb };
}
