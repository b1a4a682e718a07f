import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";

function clockServer(): McpServer {
  const server = new McpServer({ name: "clock", version: "1.0.0" });
  const inputSchema = z.object({ timeZone: z.string().default("UTC") });
  server.registerTool("now", { description: "Tells the time in an IANA time zone.", inputSchema }, ({ timeZone }) => ({
    content: [{ type: "text", text: new Date().toLocaleString("en-GB", { timeZone, timeZoneName: "short" }) }],
  }));
  return server;
}

/** A stateless server of revision 2026-07-28, on SDK 2.x. Answers its URL. */
export function startClock(): string {
  const handler = createMcpHandler(clockServer);
  const { url } = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    fetch: (request) => handler.fetch(request),
  });
  return `${url}mcp`;
}
