import { appendFileSync } from "node:fs";

// A stdio server that notes its pid and its calls in a file, and outlives the end of its input.
const note = (line) => appendFileSync(process.argv[2], `${line}\n`);
note(process.pid);
setTimeout(() => process.exit(), 60_000);

const RESULTS = {
  initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
  "tools/list": { tools: [{ name: "hang", inputSchema: { type: "object" } }] },
};

for await (const line of console) {
  const { id, method } = JSON.parse(line || "{}");
  const reply = RESULTS[method] ? { result: RESULTS[method] } : { error: { code: -32601, message: "No such method" } };
  if (method === "tools/call") note("called");
  else if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
