#!/usr/bin/env bun
import { Command, CommanderError } from "commander";
import { LockError } from "./catalog/lock.ts";
import { UsageError } from "./cli/command.ts";
import { keyCommand } from "./cli/key.ts";
import { serveCommand } from "./cli/serve.ts";
import { suspendCommand } from "./cli/suspend.ts";
import { usageCommand } from "./cli/usage.ts";
import { ConfigError } from "./config/problem.ts";
import { SWITCHYARD } from "./protocol/versions.ts";
import { flushLog } from "./telemetry/log.ts";
import { scrub } from "./telemetry/redact.ts";

const program = new Command("switchyard")
  .description("Many MCP servers behind one URL, with budgets, access rules and metrics.")
  .version(SWITCHYARD.version)
  .exitOverride();
for (const make of [serveCommand, keyCommand, usageCommand, suspendCommand]) program.addCommand(make());

function exitCodeOf(error: unknown): number {
  // Commander has printed its own message.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  console.error(scrub(error instanceof Error ? error.message : String(error)));
  return error instanceof ConfigError || error instanceof UsageError || error instanceof LockError ? 2 : 1;
}

await program.parseAsync().catch((error) => {
  process.exitCode = exitCodeOf(error);
});
await flushLog();
process.exit();
