// A notepad that speaks over stdio. Switchyard starts it.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const MAX_NOTES = 100;
let notes: string[] = [];

const server = new McpServer({ name: "notes", version: "1.0.0" });
server.registerTool(
  "add",
  { description: `Adds a note. The last ${MAX_NOTES} are kept.`, inputSchema: { text: z.string() } },
  ({ text }) => {
    notes = [...notes, text].slice(-MAX_NOTES);
    return { content: [{ type: "text", text: "Noted." }] };
  },
);
server.registerTool("list", { description: "Lists the notes." }, () => ({
  content: [{ type: "text", text: notes.join("\n") || "No notes yet." }],
}));
await server.connect(new StdioServerTransport());
