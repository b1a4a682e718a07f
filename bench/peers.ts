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

/** Each before the same stdio server, in its cheapest mode: one session, and no log where that can be turned off. */
export async function startPeers(): Promise<Contender[]> {
  await install();
  const server = [STDIO.command, ...STDIO.args];
  const shellLine = server.map((word) => Bun.$.escape(word)).join(" ");
  const supergateway = await start("supergateway", (port) => [
    "--stdio",
    shellLine,
    "--outputTransport",
    "streamableHttp",
    "--stateful",
    "--logLevel",
    "none",
    "--port",
    port,
  ]);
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
    { ...supergateway, call: await legacyCaller({ url: `${supergateway.origin}/mcp`, tool: () => "echo" }) },
    { ...mcpProxy, call: await legacyCaller({ url: `${mcpProxy.origin}/mcp`, tool: () => "echo" }) },
    {
      ...hub,
      name: `${hub.name}, SSE client`,
      call: await sseCaller({ url: `${hub.origin}/mcp`, tool: () => "up__echo" }),
    },
  ];
}
