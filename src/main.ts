#!/usr/bin/env bun
import { CommanderError } from "commander";
import { LockError } from "./catalog/lock.ts";
import { printJson, UsageError } from "./cli/command.ts";
import { program } from "./cli/program.ts";
import { LOADER_ARGUMENT, OPENAPI_ARGUMENT, writeLoadedConfig } from "./config/load-in-child.ts";
import { ConfigError } from "./config/problem.ts";
import { flushLog } from "./telemetry/log.ts";
import { scrub } from "./telemetry/redact.ts";

/** Says what went wrong, and answers the exit code. */
function report(error: unknown): number {
  if (error instanceof CommanderError && error.exitCode === 0) return 0;
  const message = scrub(error instanceof Error ? error.message : String(error));
  // Commander has printed its own message.
  if (!(error instanceof CommanderError)) console.error(message);
  // After a wrong command line there are no parsed options to ask.
  if (process.argv.includes("--json"))
    printJson({ ok: false, problems: error instanceof ConfigError ? error.problems : [{ message }] });
  return [CommanderError, ConfigError, UsageError, LockError].some((kind) => error instanceof kind) ? 2 : 1;
}

async function run([first, path = ""]: string[]): Promise<unknown> {
  if (first === OPENAPI_ARGUMENT) return (await import("./upstream/openapi/document/load.ts")).writeApi();
  if (first === LOADER_ARGUMENT) return writeLoadedConfig(path);
  return (await program(first)).parseAsync();
}

// No top-level await, which the installed command's bytecode cannot have.
void run(process.argv.slice(2))
  .catch((error) => {
    process.exitCode = report(error);
  })
  .then(flushLog)
  .then(() => process.exit());
