import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { z } from "zod";

const MAX_CONTACTS = 1000;
const contacts = [
  { name: "Billing desk", email: "billing@example.com" },
  { name: "Support desk", email: "support@example.com" },
];

const json = (value: unknown): string => JSON.stringify(value);

function contactsServer(): McpServer {
  const server = new McpServer(
    { name: "contacts", version: "1.0.0" },
    { instructions: "Search before you add a contact." },
  );
  server.registerTool(
    "search",
    { description: "Finds contacts by part of their name.", inputSchema: { query: z.string() } },
    ({ query }) => ({
      content: [
        { type: "text", text: json(contacts.filter(({ name }) => name.toLowerCase().includes(query.toLowerCase()))) },
      ],
    }),
  );
  server.registerTool(
    "add",
    { description: "Adds one contact.", inputSchema: { name: z.string(), email: z.email() } },
    (contact) => {
      if (contacts.length >= MAX_CONTACTS) throw new Error(`The address book is full at ${MAX_CONTACTS} contacts.`);
      contacts.push(contact);
      return { content: [{ type: "text", text: `Added ${contact.name}.` }] };
    },
  );
  server.registerResource("all", "contacts://all", { mimeType: "application/json" }, ({ href }) => ({
    contents: [{ uri: href, text: json(contacts) }],
  }));
  server.registerPrompt(
    "greet",
    { description: "Drafts a greeting.", argsSchema: { name: z.string() } },
    ({ name }) => ({
      messages: [{ role: "user", content: { type: "text", text: `Write a short greeting to ${name}.` } }],
    }),
  );
  return server;
}

/** An address book as it was written in 2024: SDK 1.x, over HTTP+SSE. Answers its URL. */
export async function startContacts(): Promise<string> {
  const sessions = new Map<string, SSEServerTransport>();
  const http = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "/", "http://localhost");
    const session = sessions.get(searchParams.get("sessionId") ?? "");
    if (request.method === "GET" && pathname === "/sse") {
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(transport.sessionId, transport);
      response.on("close", () => sessions.delete(transport.sessionId));
      await contactsServer().connect(transport);
    } else if (session) await session.handlePostMessage(request, response);
    else response.writeHead(404).end();
  });
  await new Promise<void>((resolve) => http.listen(0, "127.0.0.1", resolve));
  return `http://127.0.0.1:${(http.address() as AddressInfo).port}/sse`;
}
