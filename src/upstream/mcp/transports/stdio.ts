import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Limits, UpstreamConfig } from "../../../config/schema.ts";
import { MessageWriter } from "../../../runtime/message-writer.ts";
import type { Payload } from "../../../runtime/payload.ts";
import { until, within } from "../../../runtime/waiting.ts";
import { log } from "../../../telemetry/log.ts";
import { encodingsOf, scrub, scrubWith } from "../../../telemetry/redact.ts";
import { OversizeError, UpstreamError } from "../../errors.ts";
import { sandboxOf } from "../../sandbox/attach.ts";
import type { Child, Command } from "../../sandbox/launch.ts";
import type { ChildOwner, ConfinedChild } from "../../sandbox/sandbox.ts";
import type { RpcRequest } from "../rpc-request.ts";
import { readLines } from "./lines.ts";
import { MessageBuffer, textAround } from "./message-buffer.ts";
import { guardAgainstOrphans } from "./orphan-guard.ts";
import type { Transport, TransportListener } from "./transport.ts";

const PROXY_VARIABLES = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
/** All that a child gets of our environment, which also holds our secrets. */
const INHERITED = [
  ...["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LC_ALL", "TZ", "TMPDIR"],
  ...PROXY_VARIABLES.flatMap((name) => [name, name.toLowerCase()]),
  "NODE_USE_ENV_PROXY",
  ...["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
];
const KEPT_ERROR_LINES = 12;
const KEPT_DENIALS = 3;
const KEPT_LINE_LENGTH = 160;
const MAX_LOGGED_LINE = 8192;
const LOGGED_LINES_A_SECOND = 50;
const EXIT_WAIT_MS = 500;
const WRITTEN = { sent: true, abort(): void {} };

function commandOf({ command = "", args, env: given, cwd }: UpstreamConfig): Command {
  if (cwd && !existsSync(cwd)) throw new Error("its cwd does not exist");
  // Programs differ in which case of a proxy variable they prefer, so `env` replaces both.
  const replaced = new Set(Object.keys(given).map((name) => name.toUpperCase()));
  const inherited = INHERITED.filter((name) => !replaced.has(name.toUpperCase()) && name in process.env);
  const env = { ...Object.fromEntries(inherited.map((name) => [name, process.env[name] ?? ""])), ...given };
  const path = resolve(cwd ?? "", command);
  const program = command.includes("/") ? existsSync(path) && path : Bun.which(command, { PATH: env.PATH, cwd });
  if (!program) throw new Error(`its command ${command} was not found`);
  if ([...args, ...Object.entries(env).flat()].some((text) => text.includes("\0")))
    throw new Error("its args or env hold a NUL character");
  return { program, argv: [command, ...args], env, cwd };
}

/** Its own process group lets us end a wrapper such as npx together with the server that it starts. */
function spawn(config: UpstreamConfig, owner: ChildOwner): ConfinedChild {
  const sandbox = sandboxOf(config);
  try {
    const command = commandOf(config);
    if (sandbox?.confines(config)) return sandbox.start(command, config, owner);
    const { program, argv, env, cwd } = command;
    const options = { argv0: argv[0], env, cwd, detached: true };
    const child = Bun.spawn([program, ...config.args], { ...options, stdio: ["pipe", "pipe", "pipe"] });
    return { child, release: async () => {} };
  } catch (cause) {
    throw new UpstreamError("unreachable", (cause as Error).message, { cause });
  }
}

/** A child process, of either era. */
export class StdioTransport implements Transport {
  readonly kind = "stdio";
  readonly kernelBytes: number | undefined;
  readonly #child: Child;
  readonly #input: MessageWriter;
  readonly #unguard: () => void;
  readonly #release: () => Promise<void>;
  readonly #inputClosed = Promise.withResolvers<void>();
  readonly #errorLines: string[] = [];
  #denials: string[] = [];
  #logged = { second: 0, lines: 0 };

  constructor(
    private readonly name: string,
    config: UpstreamConfig,
    private readonly limits: () => Limits,
    private readonly listener: TransportListener,
  ) {
    const { child, release, kernelBytes } = spawn(config, {
      upstream: name,
      key: listener.owner.key,
      denied: (message) => this.#denied(message),
      outdated: () => {
        this.#signal("SIGKILL");
        listener.transportFailed(
          new UpstreamError("lost", "its process was ended, since the config now protects more from it"),
        );
      },
    });
    this.kernelBytes = kernelBytes;
    this.#release = release;
    this.#child = child;
    // It is probably exiting, and its exit code says more.
    this.#input = new MessageWriter(child.stdin, this.#inputClosed.resolve);
    this.#unguard = guardAgainstOrphans(child.pid);
    const stdout = readLines(child.stdout, new MessageBuffer(`${name}/`, limits), {
      line: (line) => listener.receive(line) || this.#log("stdout", textAround(line)),
      tooLong: (ends) =>
        listener.discard(ends, new OversizeError(limits().resultSize)) ||
        this.#log("stdout", "(a line over limits.resultSize)"),
    });
    const stderr = readLines(
      child.stderr,
      new MessageBuffer(`${name}/`, () => ({ ...limits(), resultSize: MAX_LOGGED_LINE })),
      {
        line: (line) => this.#log("stderr", textAround(line)),
        tooLong: () => this.#log("stderr", `(a line of more than ${MAX_LOGGED_LINE} bytes)`),
      },
    );
    // A last reply may still be in the pipe when the child exits, and a grandchild may hold the pipe open for ever.
    const ended = Promise.allSettled([stdout, stderr, child.exited]);
    void Promise.race([stdout, child.exited, this.#inputClosed.promise])
      .catch(() => {})
      .then(() => within(EXIT_WAIT_MS, ended))
      .then(() => listener.transportFailed(new UpstreamError("lost", this.#exitReason())));
  }

  /** Without secrets. A password may also stand in a proxy's URL. */
  get lastErrorLines(): string[] {
    return [...this.#errorLines, ...this.#denials].map((line) =>
      scrub(line)
        .replace(/:\/\/[^\s/]*@/g, "://")
        .trim()
        .slice(0, KEPT_LINE_LENGTH),
    );
  }

  get pid(): number {
    return this.#child.pid;
  }

  #exitReason(): string {
    const { exitCode, signalCode } = this.#child;
    if (signalCode) return `its process was ended by ${signalCode}`;
    return exitCode === null ? "its process closed its input or output" : `its process exited with code ${exitCode}`;
  }

  #denied(message: string): void {
    log.warn({ upstream: this.name }, message);
    this.#denials = [...this.#denials, message].slice(-KEPT_DENIALS);
  }

  #log(stream: "stdout" | "stderr", printed: string): void {
    const { keys } = this.listener.owner;
    const text = keys ? scrubWith(printed, ...Object.values(keys).flatMap(encodingsOf)) : printed;
    this.listener.printed();
    // A stack trace would push out the line that says what went wrong.
    if (stream === "stderr" && !/^\s*$|^\s+at /.test(text) && this.#errorLines.push(text) > KEPT_ERROR_LINES)
      this.#errorLines.shift();
    const second = Math.floor(Date.now() / 1000);
    if (second !== this.#logged.second) this.#logged = { second, lines: 0 };
    const { name: upstream } = this;
    const lines = ++this.#logged.lines;
    if (lines <= LOGGED_LINES_A_SECOND)
      log.info({ upstream, stream, line: text.slice(0, MAX_LOGGED_LINE) }, "child output");
    else if (lines === LOGGED_LINES_A_SECOND + 1)
      log.warn({ upstream }, "child output is dropped for the rest of this second");
  }

  #write(message: Payload): UpstreamError | undefined {
    if (this.#input.isBlocked && this.#input.backlog > this.limits().requestSize) {
      return new UpstreamError(
        "rejected",
        "its process is not reading its input (more than limits.requestSize is waiting)",
      );
    }
    if (this.#child.exitCode !== null || this.#child.signalCode)
      return new UpstreamError("unreachable", this.#exitReason());
    this.#input.write(message);
    return undefined;
  }

  request(message: Payload, rpc: RpcRequest): void {
    const failure = this.#write(message);
    if (failure) rpc.fail(failure);
    else rpc.handle = WRITTEN;
  }

  async post(text: string): Promise<void> {
    this.#write(text);
  }

  /** False when the whole group has gone already. */
  #signal(signal: NodeJS.Signals | 0): boolean {
    try {
      return process.kill(-this.#child.pid, signal);
    } catch {
      return false;
    }
  }

  /** As the specification asks: end of input, then SIGTERM, then SIGKILL. */
  async close(): Promise<void> {
    void this.#input
      .flushed()
      .then(() => this.#child.stdin.end())
      .catch(() => {});
    await within(EXIT_WAIT_MS, this.#child.exited);
    this.#signal("SIGTERM");
    // A wrapper dies at once, while the server behind it may still be saving its work.
    await until(() => !this.#signal(0), Date.now() + 2 * EXIT_WAIT_MS);
    this.#signal("SIGKILL");
    this.#unguard();
    await within(EXIT_WAIT_MS, this.#child.exited);
    await this.#release();
  }
}
