import { existsSync } from "node:fs";
import { deserialize, serialize } from "node:v8";
import { type LoadedConfig, loadConfig } from "./load.ts";
import { ConfigError } from "./problem.ts";
import type { BoundPorts, LastGood } from "./sections/team-files.ts";

type Reply = LoadedConfig | Pick<ConfigError, "problems" | "files">;

/** The first argument of this program when it runs as the child. */
export const LOADER_ARGUMENT = "--internal-load-config";
/** The same, for the child that reads an OpenAPI document. */
export const OPENAPI_ARGUMENT = "--internal-load-openapi";

/** The child has our environment, and takes nothing from a bunfig.toml or .env in the working folder. */
function ownProgram(): string[] {
  if (Bun.isStandaloneExecutable) return [process.execPath];
  // The installed command's bytecode starts sooner than the source, but an upgrade removes it.
  const hasBytecode = existsSync(`${Bun.main}.jsc`);
  const main = hasBytecode ? Bun.main : `${import.meta.dir}/../main.ts`;
  return [process.execPath, "--config=/dev/null", "--no-env-file", "--no-install", main];
}

/**
 * Told that the machine is small, the collector keeps the heap near what is in use, and not at several times that.
 * Only a process can be told so, which is why the loader is no Worker. A collector on its own thread would fall behind
 * on a busy machine.
 */
const SMALL_HEAP = { BUN_JSC_forceRAMSize: String(64 * 2 ** 20), BUN_JSC_useConcurrentGC: "0" };

/** Below this, reading takes less than starting a child. */
const LARGE_FILE_BYTES = 256 * 1024;

/** The child's whole work. */
export async function writeLoadedConfig(path: string): Promise<void> {
  const [lastGood, ports]: [LastGood?, BoundPorts?] = deserialize(await Bun.stdin.bytes());
  const reply: Reply = await loadConfig(path, process.env, undefined, lastGood, ports).catch((error) =>
    error instanceof ConfigError ? { problems: error.problems, files: error.files } : Promise.reject(error),
  );
  await Bun.write(Bun.stdout, serialize(reply));
}

interface ChildOptions {
  stdin?: Uint8Array;
  stderr?: "ignore";
  timeout?: number;
  signal?: AbortSignal;
}

/** Runs this program with these arguments, and returns the value that it writes. */
export async function runInChild<T>(args: string[], options: ChildOptions = {}): Promise<T> {
  // What earlier reloads left in this heap would add to the peak.
  Bun.gc(true);
  const child = Bun.spawn([...ownProgram(), ...args], {
    // BUN_OPTIONS can name code to run, and may have come from a .env.
    env: { ...process.env, ...SMALL_HEAP, BUN_OPTIONS: undefined },
    stderr: "inherit",
    ...options,
  });
  const [bytes, code] = await Promise.all([new Response(child.stdout).bytes(), child.exited]);
  if (code !== 0) throw new Error(`The process that reads the file ended with ${child.signalCode ?? `code ${code}`}.`);
  return deserialize(bytes);
}

/** As `loadConfig`, in a child process: a large config takes seconds, during which calls must go on. */
export async function loadInChild(path: string, lastGood?: LastGood, ports?: BoundPorts): Promise<LoadedConfig> {
  const reply = await runInChild<Reply>([LOADER_ARGUMENT, path], { stdin: serialize([lastGood, ports]) });
  if ("problems" in reply) throw new ConfigError(reply.problems, reply.files);
  return reply;
}

/** No call waits yet, but what a large config needs while it is read would stay in this process's heap. */
export function loadAtStart(path: string, lastGood?: LastGood): Promise<LoadedConfig> {
  return Bun.file(path).size > LARGE_FILE_BYTES
    ? loadInChild(path, lastGood)
    : loadConfig(path, process.env, undefined, lastGood);
}
