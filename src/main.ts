#!/usr/bin/env bun
import { Command, CommanderError } from "commander";
import { LockError } from "./catalog/lock.ts";
import { callCommand } from "./cli/call.ts";
import { checkCommand } from "./cli/check.ts";
import { type CommonOptions, printJson, UsageError } from "./cli/command.ts";
import { keyCommand } from "./cli/key.ts";
import { lockCommand } from "./cli/lock.ts";
import { serveCommand } from "./cli/serve.ts";
import { suspendCommand } from "./cli/suspend.ts";
import { toolsCommand } from "./cli/tools.ts";
import { usageCommand } from "./cli/usage.ts";
import { ConfigError } from "./config/problem.ts";
import { SWITCHYARD } from "./protocol/versions.ts";
import { flushLog } from "./telemetry/log.ts";
import { scrub } from "./telemetry/redact.ts";

const COMMANDS = [
  serveCommand,
  checkCommand,
  toolsCommand,
  callCommand,
  keyCommand,
  usageCommand,
  suspendCommand,
  lockCommand,
];

let wantsJson = false;

const program = new Command("switchyard")
  .description("Many MCP servers behind one URL, with budgets, access rules and metrics.")
  .version(SWITCHYARD.version)
  .exitOverride()
  .hook("preAction", (_, chosen) => {
    wantsJson = chosen.optsWithGlobals<CommonOptions>().json === true;
  });
for (const make of COMMANDS) program.addCommand(make());

/** Says what went wrong, and answers the exit code. */
function report(error: unknown): number {
  // Commander has printed its own message.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  const message = scrub(error instanceof Error ? error.message : String(error));
  console.error(message);
  if (wantsJson) printJson({ ok: false, problems: error instanceof ConfigError ? error.problems : [{ message }] });
  return error instanceof ConfigError || error instanceof UsageError || error instanceof LockError ? 2 : 1;
}

await program.parseAsync().catch((error) => {
  process.exitCode = report(error);
});
await flushLog();
process.exit();
