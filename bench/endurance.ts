import { open, post } from "../test/support/rpc.ts";
import { freePort, until } from "../test/support/wait.ts";
import { legacyCaller, modernCaller, modernHeaders, modernMessage, poster } from "./callers.ts";
import { printTable, round, rssMb } from "./measure.ts";
import { keyOf, startSwitchyard, startUpstream } from "./stage.ts";

const CROWD = 2000;
const key = () => keyOf(0);
const LISTEN = {
  jsonrpc: "2.0",
  ...modernMessage("subscriptions/listen", { notifications: { toolsListChanged: true } }),
};

/** The upstream answers none of the held calls until all have arrived, so they end only if none waited on another. */
export async function crowd(): Promise<void> {
  const upstream = await startUpstream();
  const proxy = await startSwitchyard({ up: { url: `${upstream.url}/mcp` } });
  const { url, pid } = proxy;
  const work = { url, key, tool: () => "up__echo" };
  const bystander = { name: "", pid, call: modernCaller(work) };
  await round(bystander, 3000, 32);
  const alone = await round(bystander, 1000, 1);

  const { client, headersFor } = poster(work);
  const request = {
    method: "POST",
    target: "/mcp",
    headers: headersFor(0, modernHeaders(LISTEN.method)),
    body: JSON.stringify(LISTEN),
  } as const;
  for (let n = 0; n < CROWD; n++) client.send(request, { head() {}, data() {}, end() {}, fail() {} });
  await until(async () => (await proxy.metric("switchyard_open_streams")) === CROWD, "the streams to open");
  const held = modernCaller({ ...work, args: { hold: CROWD + 1 } });
  const calls = Array.from({ length: CROWD }, (_, n) => held(n));
  await until(async () => (await proxy.metric("switchyard_calls_in_flight")) === CROWD, "the calls to arrive");
  await round(bystander, 1000, 1);
  const crowded = await round(bystander, 1000, 1);
  await Promise.all([...calls, held(CROWD)]);

  const row = (name: string, { p50Ms, p99Ms, rssMb }) => [name, p50Ms.toFixed(2), p99Ms.toFixed(2), rssMb.toFixed(0)];
  printTable(
    "One more call, in a crowd",
    ["", "p50 (ms)", "p99 (ms)", "Memory (MB)"],
    [row("Alone", alone), row(`Beside ${CROWD} calls in flight and ${CROWD} open streams`, crowded)],
  );
}

/** Ten minutes of calls, with cancellations, short-lived streams and sessions, and an upstream that keeps restarting. */
export async function soak(): Promise<void> {
  const port = freePort();
  let upstream = await startUpstream(1, port);
  const { url, pid } = await startSwitchyard({
    modern: { url: `${upstream.url}/mcp` },
    sse: { url: `${upstream.url}/sse` },
  });
  const tool = (n: number) => (n % 4 < 2 ? "modern__echo" : "sse__echo");
  const callers = [modernCaller({ url, key, tool }), await legacyCaller({ url, key, tool })];
  const slow = (n: number) => ({
    jsonrpc: "2.0",
    ...modernMessage("tools/call", { name: tool(n), arguments: { tenant: "acme", sleep: 200 } }),
  });
  const churn = async (n: number) => {
    const headers = { ...modernHeaders("tools/call"), "mcp-name": tool(n) };
    await open(url, { key: key(), body: slow(n), headers, signal: AbortSignal.timeout(40) }).catch(() => {});
    (await open(url, { key: key(), body: LISTEN, headers: modernHeaders(LISTEN.method) })).close();
    const hello = await post(url, { jsonrpc: "2.0", id: 1, method: "initialize", params: {} }, { key: key() });
    await open(url, {
      key: key(),
      method: "DELETE",
      headers: { "mcp-session-id": hello.headers.get("mcp-session-id") },
    });
  };

  const rows: string[][] = [];
  let calls = 0;
  for (let minute = 1; minute <= 10; minute++) {
    const samples: number[] = [];
    for (let part = 0; part < 6; part++) {
      const [{ perSecond }] = await Promise.all([
        round({ name: "", call: (n) => callers[n % 2](n) }, 9000, 32),
        round({ name: "", call: churn }, 9000, 4),
      ]);
      calls += perSecond * 9;
      samples.push(rssMb(pid));
      await upstream.stop("SIGKILL");
      upstream = await startUpstream(1, port);
      for (const n of [0, 2]) await until(() => callers[0](n).then(() => true), "the upstream to be back");
      await Bun.sleep(700);
    }
    rows.push([
      String(minute),
      (calls / 1e6).toFixed(1),
      Math.min(...samples).toFixed(0),
      Math.max(...samples).toFixed(0),
    ]);
  }
  printTable("Soak", ["Minute", "Calls so far (millions)", "Least memory (MB)", "Most memory (MB)"], rows);
}
