import { startIssuer } from "../test/support/issuer.ts";
import { legacyCaller, modernCaller, modernHeaders, modernMessage, poster, sseCaller } from "./callers.ts";
import { type Contender, compare, type Figures, printFigures, printTable, rssMb } from "./measure.ts";
import { startPeers } from "./peers.ts";
import { HEADLINE, keyOf, STDIO, startNginx, startRelay, startSwitchyard, startUpstream } from "./stage.ts";

const MIB = 2 ** 20;
const key = () => keyOf(0);
const everyKey = (n: number) => keyOf(n % HEADLINE.callers);
const WITHOUT_REDIS = { ...HEADLINE, more: { ...HEADLINE.more, redis: undefined } };
const plain = (name: string, { url, pid }: { url: string; pid?: number }, args = {}): Contender => ({
  name,
  pid,
  call: modernCaller({ url, tool: () => "echo", args }),
});

export async function small(): Promise<Figures[]> {
  const [upstream, issuer] = [await startUpstream(), await startIssuer()];
  const audience = "https://mcp.example.com/mcp";
  const token = await issuer.sign({ sub: "bot", aud: audience, groups: ["bots"], tenant: "acme" });
  const [relay, nginx] = [await startRelay(upstream.url), await startNginx(upstream.url)];
  const upstreams = { modern: { url: `${upstream.url}/mcp` }, sse: { url: `${upstream.url}/sse` } };
  const team = await startSwitchyard(upstreams, HEADLINE);
  const alone = await startSwitchyard(upstreams, WITHOUT_REDIS);
  const { url, pid, redis } = await startSwitchyard(upstreams, { jwt: [{ issuer: issuer.url, audience }] });
  const idle = rssMb(pid);
  if (!nginx) console.error("nginx is not installed, and is left out.");
  const to = (name: string) => ({ url, key, tool: () => `${name}__echo` });
  const single = { pid, redisPid: redis.pid };
  const figures = await compare([
    plain("Bare Bun relay", relay),
    {
      name: "Switchyard, 1,000 callers and 3 budgets",
      pid: team.pid,
      redisPid: team.redis.pid,
      call: modernCaller({ ...to("modern"), url: team.url, key: everyKey }),
    },
    {
      name: "Switchyard, the same without Redis",
      pid: alone.pid,
      call: modernCaller({ ...to("modern"), url: alone.url, key: everyKey }),
    },
    plain("Direct", { url: `${upstream.url}/mcp` }),
    ...(nginx ? [plain("nginx", nginx)] : []),
    {
      name: "Switchyard, one caller and budget, 2026 client to 2026 server",
      ...single,
      call: modernCaller(to("modern")),
    },
    { name: "Switchyard, the same with a JWT", ...single, call: modernCaller({ ...to("modern"), key: () => token }) },
    { name: "Switchyard, 2025 client to 2026 server", ...single, call: await legacyCaller(to("modern")) },
    { name: "Switchyard, 2026 client to SSE server", ...single, call: modernCaller(to("sse")) },
    { name: "Switchyard, 2025 client to SSE server", ...single, call: await legacyCaller(to("sse")) },
  ]);
  printFigures("A small call", figures, "Times the relay", () => figures[0]);
  const [bare, { cpuUs, redisUs }] = figures;
  console.log(
    `\nWith 1,000 callers and 3 budgets, Redis's CPU for a call is ${(redisUs / bare.cpuUs).toFixed(2)} times the relay's. ` +
      `Redis runs scripts on one core, so the deployment's ceiling is about ${Math.round(1e3 / redisUs) * 1000} calls a second, ` +
      `which ${Math.ceil(cpuUs / redisUs)} replicas of one core each would reach.`,
  );
  console.log(`\nSwitchyard's memory when idle: ${idle.toFixed(0)} MB.`);
  return figures;
}

/** One call at a time, so that none waits for another. */
export async function latency(): Promise<void> {
  const upstream = await startUpstream();
  const upstreams = { up: { url: `${upstream.url}/mcp` } };
  const through = async (name: string, settings: typeof HEADLINE): Promise<Contender> => {
    const { url } = await startSwitchyard(upstreams, settings);
    return { name, call: modernCaller({ url, key: everyKey, tool: () => "up__echo" }) };
  };
  const nginx = await startNginx(upstream.url);
  if (!nginx) console.error("nginx is not installed, and is left out.");
  const figures = await compare(
    [
      plain("Direct", upstreams.up),
      ...(nginx ? [plain("nginx", nginx)] : []),
      plain("Bare Bun relay", await startRelay(upstream.url)),
      await through("Switchyard, 1,000 callers and 3 budgets", HEADLINE),
      await through("Switchyard, the same without Redis", WITHOUT_REDIS),
    ],
    // The compiler goes by the number of calls. Until it has settled, its threads are most of the p99.
    { connections: 1, warmUpMs: 20_000 },
  );
  const [direct] = figures;
  const us = (ms: number) => (ms * 1000).toFixed(0);
  printTable(
    "One call at a time",
    ["", "p50 (µs)", "p99 (µs)", "Added at p50 (µs)", "Added at p99 (µs)"],
    figures.map(({ name, p50Ms, p99Ms }) => [
      name,
      ...[p50Ms, p99Ms, p50Ms - direct.p50Ms, p99Ms - direct.p99Ms].map(us),
    ]),
  );
}

export async function peers(): Promise<Figures[]> {
  const { url, origin, pid } = await startSwitchyard({ up: STDIO });
  const tool = () => "up__echo";
  const contenders = [
    { name: "Switchyard", pid, call: await legacyCaller({ url, key, tool }) },
    { name: "Switchyard, SSE client", pid, call: await sseCaller({ url: `${origin}/sse`, key, tool }) },
    ...(await startPeers()),
  ];
  // A slower contender makes fewer calls a second, so its compiler needs longer to settle.
  const figures = await compare(contenders, { warmUpMs: 20_000 });
  const sameClient = (index: number) => figures[Number(figures[index].name.includes("SSE client"))];
  printFigures("A small call to a stdio server", figures, "Times Switchyard", sameClient);
  return figures;
}

export async function large(): Promise<void> {
  const upstream = await startUpstream();
  const relay = await startRelay(upstream.url);
  const { url, pid } = await startSwitchyard({
    modern: { url: `${upstream.url}/mcp` },
    sse: { url: `${upstream.url}/sse` },
  });
  const through = (name: string, server: string, args) => ({
    name,
    pid,
    call: modernCaller({ url, key, tool: () => `${server}__echo`, args }),
  });
  const groups = [
    ["1 MiB of text", { shape: "text", bytes: MIB }],
    ["10 MiB of text", { shape: "text", bytes: 10 * MIB }],
    ["1 MiB of small objects", { shape: "rows", bytes: MIB }],
  ].map(([name, args]: [string, object]) => [
    plain(`${name}: relay`, relay, args),
    through(`${name}: from JSON`, "modern", args),
    through(`${name}: from an SSE server`, "sse", args),
  ]);
  const figures = await compare(groups.flat(), { connections: 4, warmUpMs: 1000 });
  printFigures("A large result", figures, "Times the relay", (index) => figures[index - (index % 3)]);
}

export async function scale(): Promise<void> {
  const [callers, toolCounts] = [10_000, [1, 500, 5000]];
  const proxies = [];
  for (const tools of toolCounts) {
    const upstream = await startUpstream(tools);
    const more = { toolSearch: { above: 1e6 }, limits: { listsPerMinute: 1e8 } };
    proxies.push(
      await startSwitchyard({ up: { url: `${upstream.url}/mcp` } }, { callers: tools === 5000 ? callers : 1, more }),
    );
  }
  const [one, , many] = proxies;
  const everyone = { url: many.url, key: (n: number) => keyOf(n % callers) };
  const figures = await compare(
    [
      { name: "1 tool, 1 caller", pid: one.pid, call: modernCaller({ url: one.url, key, tool: () => "up__echo" }) },
      {
        name: "5,000 tools, 10,000 callers, one tool in use",
        pid: many.pid,
        call: modernCaller({ ...everyone, tool: () => "up__echo" }),
      },
      {
        name: "The same, all tools in turn",
        pid: many.pid,
        call: modernCaller({ ...everyone, tool: (n) => `up__echo_${1 + (n % 4999)}` }),
      },
    ],
    { warmUpMs: 6000 },
  );
  printFigures("Many tools and callers", figures, "Times the small case", () => figures[0]);

  const sizes: number[] = [];
  const lister = ({ url, pid }, index: number): Contender => {
    const { post } = poster({ url, key, tool: String });
    const call = async (n: number) => {
      const { start, size } = await post(n, modernMessage("tools/list"), modernHeaders("tools/list"));
      if (!start.includes('"up__echo"')) throw new Error(`A wrong list: ${start}`);
      sizes[index] = size;
    };
    return { name: String(toolCounts[index]), pid, call };
  };
  const lists = await compare(proxies.map(lister), { connections: 4, warmUpMs: 1000 });
  const rows = lists.map(({ name, cpuUs }, index) => [name, (sizes[index] / 1000).toFixed(0), cpuUs.toFixed(0)]);
  printTable("tools/list", ["Tools", "Size (kB)", "CPU (µs)"], rows);
}
