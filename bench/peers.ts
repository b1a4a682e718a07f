import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startChild } from "../test/support/child.ts";
import { scratchDir } from "../test/support/scratch.ts";
import { freePort, until } from "../test/support/wait.ts";
import { legacyCaller, sseCaller } from "./callers.ts";
import type { Contender } from "./measure.ts";
import { listening, STDIO } from "./stage.ts";

/** Read a peer's defaults before you change its version: `confine.cjs` covers what these versions do. */
const VERSIONS = { supergateway: "4.0.0", "mcp-proxy": "6.7.19", "mcp-hub": "4.2.1" };
const HOME = join(import.meta.dir, "../.cache/peers");

async function install(): Promise<void> {
  mkdirSync(HOME, { recursive: true });
  writeFileSync(join(HOME, "package.json"), JSON.stringify({ dependencies: VERSIONS }));
  if (!existsSync(join(HOME, "node_modules"))) console.error("Installing the peers into .cache/peers.");
  await Bun.$`${process.execPath} install --ignore-scripts --silent`.cwd(HOME);
}

async function start(peer: keyof typeof VERSIONS, args: (port: string, home: string) => string[]) {
  const [port, home] = [freePort(), scratchDir()];
  const env = { HOME: home, XDG_DATA_HOME: home, XDG_STATE_HOME: home, XDG_CONFIG_HOME: home };
  const node = ["node", "--require", join(import.meta.dir, "confine.cjs"), join(HOME, "node_modules/.bin", peer)];
  const child = startChild([...node, ...args(String(port), home)], { env, stdin: "pipe" });
  await listening(child, port);
  return { name: `${peer} ${VERSIONS[peer]}`, pid: child.pid, origin: `http://127.0.0.1:${port}` };
}

type Peer = Awaited<ReturnType<typeof start>>;

async function overHttp({ name, pid, origin }: Peer): Promise<Contender> {
  return { name, pid, call: await legacyCaller({ url: `${origin}/mcp`, tool: () => "echo" }) };
}

async function overSse({ name, pid, origin }: Peer, path: string, tool: string): Promise<Contender> {
  return { name: `${name}, SSE client`, pid, call: await sseCaller({ url: origin + path, tool: () => tool }) };
}

/** Each before the same stdio server, on every transport that it serves, with one session and the least logging. */
export async function startPeers(): Promise<Contender[]> {
  await install();
  const server = [STDIO.command, ...STDIO.args];
  const shellLine = server.map((word) => Bun.$.escape(word)).join(" ");
  const supergateway = (...mode: string[]) =>
    start("supergateway", (port) => ["--stdio", shellLine, "--logLevel", "none", "--port", port, ...mode]);
  const supergatewayHttp = await supergateway("--outputTransport", "streamableHttp", "--stateful");
  const supergatewaySse = await supergateway("--outputTransport", "sse");
  const mcpProxy = await start("mcp-proxy", (port) => [
    "--host",
    "127.0.0.1",
    "--port",
    port,
    "--no-eventStore",
    "--",
    ...server,
  ]);
  const hub = await start("mcp-hub", (port, home) => {
    writeFileSync(join(home, "servers.json"), JSON.stringify({ mcpServers: { up: STDIO } }));
    return ["--port", port, "--config", join(home, "servers.json")];
  });
  await until(
    async () => (await (await fetch(`${hub.origin}/api/health`)).json()).state === "ready",
    "mcp-hub to be ready",
  );
  return [
    await overHttp(supergatewayHttp),
    await overSse(supergatewaySse, "/sse", "echo"),
    await overHttp(mcpProxy),
    await overSse(mcpProxy, "/sse", "echo"),
    await overSse(hub, "/mcp", "up__echo"),
  ];
}
