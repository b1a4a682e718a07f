// The loads of the isolation part. The bystander is bot-0, and `send` is bot-1's.
import { execFileSync } from "node:child_process";
import { visitorAt } from "../test/approvals/support.ts";
import { startProxy } from "../test/support/proxy.ts";
import { QUICK } from "./measure.ts";
import { atOnce, callOf, inTurn, MIB, post, type Request, requestOf, type Send, sender } from "./sender.ts";
import { SHAPES } from "./shapes.ts";
import { keyOf, STDIO, type startSwitchyard } from "./stage.ts";

export interface Load {
  name: string;
  /** Resolves to whether each of its requests was served. */
  run(send: Send, proxy: Awaited<ReturnType<typeof startSwitchyard>>): Promise<boolean[]>;
  /** Beside `quiet`. By default one, `noisy`, which is the server at `url`. */
  upstreams?(url: string): object;
  /** How many tools that server has. */
  tools?: number;
  callers?: number;
  /** The values of `limits.memory` under which its messages are allowed. By default both. */
  memory?: string[];
  config?: object;
  limits?: object;
  /** The tool that the bystander calls. */
  bystander?: string;
  isReload?: boolean;
  /** The peak includes its stdio servers. */
  countsChildren?: boolean;
}

const LOAD_MS = QUICK ? 4000 : 10_000;
const ADMIN_TOKEN = "the-admin-token-of-the-benchmark";
const NINE = Array.from({ length: 9 }, (_, n) => n + 1);
const TWO_AT_ONCE = { budgets: [{ name: "two", callers: ["bot-1"], concurrent: 2 }] };

const child = (sessions: string) => () => ({ noisy: { ...STDIO, sessions } });
const request = (shape: string, mib: number) => callOf("noisy__echo", {}, SHAPES[shape](mib * MIB));
const result = (mib: number, more = {}) => callOf("noisy__echo", { shape: "curly", bytes: mib * MIB, ...more });
const repeated =
  (order: typeof inTurn, count: number, make: () => Request, options = {}) =>
  (send: Send) => {
    const made = make();
    return order(count, () => send(made, options));
  };

/** On this many connections, one request after another. */
async function steadily(connections: number, send: (n: number) => Promise<boolean>): Promise<boolean[]> {
  const [served, end] = [[], performance.now() + LOAD_MS];
  await atOnce(connections, async () => {
    while (performance.now() < end) served.push(await send(served.length));
  });
  return served;
}

export const LOADS: Load[] = [
  {
    name: "24 MiB of `1.0`, budget used up",
    config: { budgets: [{ name: "one", callers: ["bot-1"], calls: 1, per: "1h" }] },
    run: (send) => send(callOf("noisy__echo")).then(() => repeated(inTurn, 3, () => request("numbers", 24))(send)),
  },
  { name: "29 MiB of rows as arguments", run: repeated(inTurn, 3, () => request("rows", 29)) },
  { name: "24 such requests of 10 MiB at once", run: repeated(atOnce, 24, () => request("rows", 10)) },
  {
    name: "49 replies of 10 MiB unread",
    config: TWO_AT_ONCE,
    run: repeated(inTurn, 49, () => result(10), { unread: true }),
  },
  {
    name: "The same from a child",
    config: TWO_AT_ONCE,
    upstreams: child("shared"),
    run: repeated(inTurn, 49, () => result(10), { unread: true }),
  },
  { name: "30 MiB results, one at a time", run: repeated(inTurn, 12, () => result(30)) },
  { name: "30 MiB results with `isError`", run: repeated(inTurn, 3, () => result(30, { isError: true })) },
  { name: "30 MiB results of resource links", run: repeated(inTurn, 3, () => result(30, { shape: "links" })) },
  { name: "48 results of 10 MiB at once", run: repeated(atOnce, 48, () => result(10)) },
  { name: "The same as event streams", run: repeated(atOnce, 48, () => result(10, { stream: true })) },
  {
    name: "Three results of 30 MiB at once, from a session on another replica",
    upstreams: (url) => ({ noisy: { url: url.replace("/mcp", "/sse"), sessions: "sticky" } }),
    async run(send, { file }) {
      await sender((await startProxy(file)).url, 1)(callOf("noisy__echo"));
      return repeated(atOnce, 3, () => result(30))(send);
    },
  },
  {
    name: "Three million e-mail addresses to redact",
    upstreams: (url) => ({ noisy: { url, results: { redact: ["email"] } } }),
    run: repeated(inTurn, 1, () => result(20, { shape: "addresses" })),
  },
  {
    name: "A million text blocks to cut",
    upstreams: (url) => ({ noisy: { url, results: { maxSize: "40kB" } } }),
    run: repeated(inTurn, 1, () => result(26, { shape: "blocks" })),
  },
  {
    name: "Three callers with two million addresses each to redact",
    upstreams: (url) => ({ noisy: { url, results: { redact: ["email"] } } }),
    run: (_send, { url }) => atOnce(3, (n) => sender(url, n + 1)(result(13.4, { shape: "addresses" }))),
  },
  {
    name: "Four callers' results of 119 MiB to cut",
    memory: ["1GiB"],
    upstreams: (url) => ({ noisy: { url, results: { maxSize: "40kB" } } }),
    run: (_send, { url }) => atOnce(4, (n) => sender(url, n + 1)(result(119))),
  },
  {
    name: "Results of 400 kB to cut, without a pause",
    upstreams: (url) => ({ noisy: { url, results: { maxSize: "40kB" } } }),
    run: (send) => steadily(32, () => send(result(0.4))),
  },
  {
    name: "Two callers send slow JSONPaths and hang up, while a third's results are redacted",
    upstreams: (url) => ({ noisy: { url, results: { maxSize: "40kB", redact: ["email"] } } }),
    async run(_send, { url }) {
      const call = (n: number, request: Request, signal?: AbortSignal) => post(url, n, request, signal);
      await atOnce(2, async (n) => {
        const { handle } = (await call(n + 1, result(0.1, { shape: "rows" })))._meta["switchyard/result"];
        const slow = callOf("switchyard__read_result", { handle, path: "$..[?$..[?$..[?@.none]]]" });
        await atOnce(3, () => call(n + 1, slow, AbortSignal.timeout(500)).catch(() => {}));
      });
      // Served means within a second.
      return inTurn(20, () => call(3, result(0.03), AbortSignal.timeout(1000)).then(Boolean, () => false));
    },
  },
  {
    name: "Six detached results of 20 MiB, fetched when all have ended",
    upstreams: (url) => ({ noisy: { url, detachAfter: "100ms" } }),
    async run(_send, { url }) {
      const started = await atOnce(6, () => post(url, 1, result(20, { sleep: 1000 })));
      await Bun.sleep(5000);
      return inTurn(6, async (n) => {
        const { handle } = started[n]._meta["switchyard/running"];
        for (;;) {
          const { content, _meta } = await post(url, 1, callOf("switchyard__wait", { handle }));
          if (!_meta?.["switchyard/running"]) return content[0].text.length > 19 * MIB;
        }
      });
    },
  },
  {
    name: "The page of a held call with 10 MiB of text, 24 at once",
    config: { access: [{ allow: ["*"] }, { ask: ["noisy/*"] }] },
    async run(_send, { url, origin }) {
      const [handle] = /apr_[\w-]+/.exec((await post(url, 1, request("curly", 10))).content[0].text);
      const { open } = await visitorAt({ origin }, keyOf(1));
      return atOnce(24, async () => (await open(handle)).html.length > 10 * MIB);
    },
  },
  {
    name: "`usage` of 155,000 rows, three at once",
    callers: 500,
    tools: 310,
    config: { admin: { token: ADMIN_TOKEN } },
    async run(_send, { url, admin }) {
      const senders = Array.from({ length: 500 }, (_, n) => sender(url, n));
      await atOnce(50, (first) =>
        inTurn(3100, (n) =>
          senders[first * 10 + (n % 10)](callOf(`noisy__echo${n < 10 ? "" : `_${Math.floor(n / 10)}`}`)),
        ),
      );
      return atOnce(3, async () => {
        const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
        const response = await fetch(`${admin}api/v1/usage?by=day,caller,tool`, { headers });
        return response.ok && (await response.json()).rows.length >= 155_000;
      });
    },
  },
  {
    name: "300 callers of a `per-caller` command, ten at once",
    callers: 301,
    countsChildren: true,
    upstreams: child("per-caller"),
    run: async (_send, { url }) =>
      (await atOnce(10, (first) => inTurn(30, (n) => sender(url, 1 + first * 30 + n)(callOf("noisy__echo"))))).flat(),
  },
  {
    name: "Nine callers take turns to search 2,000 tools, each of another upstream",
    tools: 2000,
    upstreams: (url) => Object.fromEntries(NINE.map((n) => [`up${n}`, { url }])),
    config: {
      toolSearch: { above: 100 },
      access: [
        { callers: ["bot-0"], allow: ["quiet/*"] },
        ...NINE.map((n) => ({ callers: [`bot-${n}`], allow: [`up${n}/*`] })),
      ],
    },
    run(_send, { url }) {
      const senders = NINE.map((n) => sender(url, n));
      return steadily(1, (n) => senders[n % 9](callOf("switchyard__search_tools", { query: `says echo ${n}` })));
    },
  },
  {
    name: "Calls that make the bystander's server answer HTTP 500, ten at once",
    run: (send) => steadily(10, () => send(callOf("quiet__echo", { status: 500, sleep: 20 }))),
  },
  {
    name: "10 budgets and 2,000 connections",
    config: { budgets: Array.from({ length: 10 }, (_, n) => ({ name: `b${n}`, calls: 1e9, per: "1m" })) },
    run(send) {
      const call = callOf("noisy__echo");
      return steadily(2000, () => send(call));
    },
  },
  {
    name: "Five streams of 1,000 subscribed URIs, with 4,096 descriptors",
    run(send, { pid }) {
      execFileSync("prlimit", ["--pid", String(pid), "--nofile=4096"]);
      const listen = (stream: number) => {
        const resourceSubscriptions = Array.from({ length: 1000 }, (_, n) => `switchyard://noisy/doc://${stream}/${n}`);
        return requestOf(
          "subscriptions/listen",
          { notifications: { resourceSubscriptions } },
          { accept: "text/event-stream" },
        );
      };
      return atOnce(5, (stream) => send(listen(stream), { unread: true })).finally(() => Bun.sleep(LOAD_MS / 2));
    },
  },
  {
    name: "A child prints lines as fast as it can",
    upstreams: child("shared"),
    run: repeated(inTurn, 1, () => callOf("noisy__echo", { printMs: LOAD_MS })),
  },
  {
    name: "30 calls at once to a `per-caller` command, then 8 other callers",
    upstreams: child("per-caller"),
    bystander: "noisy__echo",
    async run(send, { url }) {
      const burst = atOnce(30, () => send(callOf("noisy__echo", { sleep: 2000 })));
      await Bun.sleep(500);
      return [...(await atOnce(8, (n) => sender(url, n + 2)(callOf("noisy__echo")))), ...(await burst)];
    },
  },
  {
    name: "Oversize replies on the bystander's stdio session",
    upstreams: child("shared"),
    limits: { resultSize: "1MiB" },
    bystander: "noisy__echo",
    run: (send) => steadily(1, () => send(result(2))),
  },
  {
    name: "Oversize replies on the bystander's HTTP+SSE session",
    upstreams: (url) => ({ noisy: { url: url.replace("/mcp", "/sse"), sessions: "shared" } }),
    limits: { resultSize: "1MiB" },
    bystander: "noisy__echo",
    run: (send) => steadily(1, () => send(result(2))),
  },
  {
    name: "A reload with 50,000 keys in YAML",
    callers: 50_000,
    isReload: true,
    run: (_send, { pid, logs }) =>
      inTurn(QUICK ? 1 : 3, async (done) => {
        process.kill(pid, "SIGHUP");
        const deadline = Date.now() + 120_000;
        const hasReloaded = () => logs().filter(({ msg }) => msg === "config reloaded").length > done;
        while (!hasReloaded() && Date.now() < deadline) await Bun.sleep(100);
        return hasReloaded();
      }),
  },
];
