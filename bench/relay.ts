// The yardstick: a proxy made of Bun.serve and fetch alone. It reads nothing and checks nothing.
const [upstream] = process.argv.slice(2);

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: 0,
  async fetch(request) {
    const body = await request.arrayBuffer();
    const reply = await fetch(upstream, { method: "POST", headers: { "content-type": "application/json" }, body });
    return new Response(await reply.arrayBuffer(), { headers: { "content-type": reply.headers.get("content-type") } });
  },
});
console.log(`${server.url}mcp`);
