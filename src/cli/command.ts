import { existsSync } from "node:fs";
import { Command } from "commander";
import type { z } from "zod";
import { type LoadedConfig, loadConfig } from "../config/load.ts";
import { formatProblem } from "../config/problem.ts";
import type { Config } from "../config/schema.ts";
import { describeBroken } from "../config/sections/team-files.ts";
import { DEFAULT_FILES } from "../config/self-reference.ts";
import { indentedJson, printable } from "../runtime/printable.ts";
import { setSecrets } from "../telemetry/redact.ts";

export { printable };

/** The command line is wrong: exit 2. */
export class UsageError extends Error {}

export interface CommonOptions {
  config?: string;
  json?: boolean;
}

/** Through the environment it reaches every reading of the config, also that of a reload, in another process. */
function setDataDir(folder: string): void {
  if (folder === "") throw new UsageError("--data-dir expects a folder.");
  process.env.SWITCHYARD_DATA_DIR = folder;
}

/** A command with the options that all share. */
export function command(name: string, description: string): Command {
  return new Command(name)
    .description(description)
    .option("-c, --config <file>", "the config file (default: $SWITCHYARD_CONFIG, else switchyard.yaml)")
    .option("--data-dir <folder>", "the folder for state (default: $SWITCHYARD_DATA_DIR, else dataDir)", setDataDir)
    .option("--json", "print JSON")
    .exitOverride();
}

export const configIfAny = (options: CommonOptions): string | undefined =>
  options.config ?? process.env.SWITCHYARD_CONFIG ?? DEFAULT_FILES.find((file) => existsSync(file));

export function configPath(options: CommonOptions): string {
  const path = configIfAny(options);
  if (!path) throw new UsageError("No config: pass --config FILE, or put switchyard.yaml in this folder.");
  return path;
}

/** Loads the config, or only some sections of it, and prints its warnings on stderr. */
export async function readConfig<Section extends keyof Config = keyof Config>(
  options: CommonOptions,
  sections?: readonly Section[],
): Promise<LoadedConfig<Section>> {
  const path = configPath(options);
  let loaded = await loadConfig(path, process.env, sections);
  if (!sections && loaded.teams?.broken.length)
    loaded = await (await import("../server/team-fallbacks.ts")).withTeamFallbacks(path, loaded as LoadedConfig);
  setSecrets(loaded.secrets);
  for (const warning of loaded.warnings) console.error(`warning: ${formatProblem(warning)}`);
  for (const broken of loaded.teams?.broken ?? [])
    console.error(printable([`warning: ${describeBroken(broken)}:`, ...broken.problems].join("\n"), true));
  return loaded;
}

/** For a flag that may be repeated. */
export const collect = (value: string, values: string[] = []): string[] => [...values, value];

/** Checks flags by the schema of the request whose fields they are named after. */
export function checkFlags<Schema extends z.ZodObject>(schema: Schema, flags: z.input<Schema>): z.output<Schema> {
  const { data, error } = schema.safeParse(flags);
  if (!error) return data;
  const [{ path, message }] = error.issues as [z.core.$ZodIssue];
  const flag = String(path[0]);
  const given = [(flags as Record<string, unknown>)[flag]].flat().join(",");
  const name = flag.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  throw new UsageError(printable(`--${name} ${message.replace(/^.*?expected/, "expects")}, not "${given}".`));
}

export function print(text: string): void {
  console.log(text);
}

export function printJson(value: unknown): void {
  print(printable(indentedJson(value), true));
}

export function textTable(rows: string[][]): string {
  const cells = rows.map((row) => row.map((cell) => printable(cell)));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, Bun.stringWidth(cell));
  }
  const padded = (cell: string, column: number): string =>
    cell + " ".repeat((widths[column] ?? 0) - Bun.stringWidth(cell));
  return cells.map((row) => row.map(padded).join("  ").trimEnd()).join("\n");
}
