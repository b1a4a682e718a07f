// An echo server on an official SDK. Usage: bun sdk-server.ts modern|dual|stateless|sessions|sse stdio|PORT
import { createServer } from "node:http";
import { z } from "zod";

const [kind, where] = process.argv.slice(2);
const info = { name: kind, version: "1.0.0" };
const echo = ({ say }) => ({ content: [{ type: "text", text: `${kind}: ${say}` }] });

async function serveModern() {
  const { createMcpHandler, McpServer } = await import("@modelcontextprotocol/server");
  const build = () => {
    const server = new McpServer(info);
    server.registerTool("echo", { inputSchema: z.object({ say: z.string() }) }, echo);
    server.registerTool("routed", { inputSchema: z.object({ say: z.string().meta({ "x-mcp-header": "Say" }) }) }, echo);
    return server;
  };
  const options = kind === "modern" ? { legacy: "reject" } : {};
  if (where === "stdio") return (await import("@modelcontextprotocol/server/stdio")).serveStdio(build, options);
  const handler = createMcpHandler(build, options);
  const fetch = (request) => handler.fetch(request);
  console.log(`${Bun.serve({ hostname: "127.0.0.1", port: Number(where), idleTimeout: 0, fetch }).url}mcp`);
}

async function serveLegacy() {
  const load = (name) => import(`@modelcontextprotocol/sdk/server/${name}.js`);
  const { McpServer } = await load("mcp");
  const attach = async (transport) => {
    const server = new McpServer(info);
    server.registerTool("echo", { inputSchema: { say: z.string() } }, echo);
    await server.connect(transport);
    return transport;
  };
  if (where === "stdio") return attach(new (await load("stdio")).StdioServerTransport());
  const { SSEServerTransport, StreamableHTTPServerTransport } = await load(kind === "sse" ? "sse" : "streamableHttp");
  const sessions = new Map();

  async function sse(request, response) {
    if (request.method === "GET") {
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(transport.sessionId, transport);
      return attach(transport);
    }
    const transport = sessions.get(request.url.split("sessionId=")[1]);
    return transport ? transport.handlePostMessage(request, response) : response.writeHead(404).end("Not found");
  }

  async function streamable(request, response) {
    const id = request.headers["mcp-session-id"];
    if (id && kind === "sessions" && !sessions.has(id)) return response.writeHead(404).end("Not found");
    const options = kind === "sessions" && {
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (opened) => sessions.set(opened, transport),
    };
    const transport = sessions.get(id) ?? (await attach(new StreamableHTTPServerTransport({ ...options })));
    return transport.handleRequest(request, response);
  }

  const server = createServer(kind === "sse" ? sse : streamable);
  server.listen(Number(where), "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/mcp`));
}

await (kind === "modern" || kind === "dual" ? serveModern() : serveLegacy());
