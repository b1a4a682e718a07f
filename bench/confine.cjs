// Preloaded into each peer. Two of them can only listen on every address, and one fetches a catalog from the web.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (first, ...rest) {
  const port = typeof first === "object" ? first.port : first;
  return listen.call(
    this,
    { port: Number(port), host: "127.0.0.1" },
    rest.find((argument) => typeof argument === "function"),
  );
};

// It answers, because mcp-hub tries again with curl when its fetch fails.
const realFetch = globalThis.fetch;
globalThis.fetch = async (input, init) =>
  new URL(input.url ?? input).hostname === "127.0.0.1" ? realFetch(input, init) : Response.json({ servers: [] });
