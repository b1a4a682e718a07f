// A scene is a config and the rows that run under it. `k` is 1 or 10, and multiplies each number in a row's name.
import { join } from "node:path";
import type { JsonObject } from "../../src/protocol/json.ts";
import { Meta } from "../../src/protocol/messages.ts";
import { browserOf } from "../../test/signin/portal-support.ts";
import { api } from "../../test/support/admin.ts";
import { startIssuer } from "../../test/support/issuer.ts";
import { runCli, type startProxy, writeConfig } from "../../test/support/proxy.ts";
import { scratchDir } from "../../test/support/scratch.ts";
import { until } from "../../test/support/wait.ts";
import { atOnce, inTurn } from "../sender.ts";
import { type Client, ModernClient, SseClient } from "./clients.ts";
import { documentOf, nameOf, prose, recordsOf, templateOf, times, uriOf } from "./data.ts";
import { type startServers, WITH_TASKS } from "./servers.ts";

type Servers = ReturnType<typeof startServers>;

export interface Stage {
  k: number;
  servers: Servers;
  proxy: Awaited<ReturnType<typeof startProxy>>;
  /** Of the caller bot-0, on the interface that is being timed. */
  client: Client;
  /** A further client, by a caller's number or a credential. Absent for `--stdio`. */
  connect(caller: number | string, route?: string): Promise<Client & { hello: JsonObject; end(): Promise<void> }>;
  after(cleanup: () => unknown): void;
}

/** Rejects unless the reply is the right one. No two operations get the same `n`. */
export type Operation = ((n: number) => Promise<unknown>) & { most?: number };
export type Row = ((stage: Stage) => Operation | undefined | Promise<Operation | undefined>) & { needsHttp?: boolean };

interface Scene {
  config(k: number, servers: Servers): object | Promise<object>;
  env?(servers: Servers): object;
  rows: Record<string, Row>;
}

function check(isRight: unknown, reply: unknown): void {
  if (!isRight) throw new Error(`A wrong reply: ${JSON.stringify(reply)?.slice(0, 600)}`);
}

const http = (row: Row): Row => Object.assign(row, { needsHttp: true });
const toolOf = (upstream: string, n = 0) => `${upstream}__${nameOf(n)}`;
const paramsOf = (name: string, n: number, args = {}) => ({
  name,
  arguments: { text: `n${n}-`, tenant: "acme", ...args },
});
const tool = (client: Client, name: string, args: object) => client.request("tools/call", { name, arguments: args });
const said = (reply, n: number) => check(!reply.isError && reply.content?.at(-1).text.includes(`n${n}-`), reply);
const call = async (client: Client, name: string, n: number, args = {}) =>
  said(await client.request("tools/call", paramsOf(name, n, args)), n);

async function refused(client: Client, params: object, reason: string) {
  const reply = await client.request("tools/call", params);
  check(reply._meta?.[Meta.refusal]?.reason === reason, reply);
  return reply._meta[Meta.refusal];
}

/** `args` gets the scale. */
const calls =
  (upstream: string, args = (_k: number) => ({})): Row =>
  ({ client, k }) => {
    const given = args(k);
    return (n) => call(client, toolOf(upstream), n, given);
  };
const records = (count: number) => (k: number) => ({ records: recordsOf(count * k) });
export const PLAIN = calls("up");

/** Each of `count` callers has made one call already. */
const callers = (count: number, upstream: string, args = {}, credential = (_stage, n): unknown => n) =>
  http(async (stage) => {
    const clients = await atOnce(count * stage.k, async (n) => stage.connect((await credential(stage, n)) as string));
    const operation = (n: number) => call(clients[n % clients.length], toolOf(upstream), n, args);
    await atOnce(10, (lane) => inTurn(clients.length / 10, (n) => operation(n * 10 + lane)));
    return operation;
  });

async function list(client: Client, method: string, least: number) {
  const reply = await client.request(method);
  const items = Object.values(reply).find(Array.isArray);
  check(items?.length >= least, items?.length ?? reply);
  return items;
}

/** A reload does not wait for the lists of the upstreams that it adds. */
const listed = (client: Client, least: number, method = "tools/list") => until(() => list(client, method, least));
const lists =
  (method: string, count: number): Row =>
  ({ client, k }) =>
    listed(client, count * k, method).then(() => () => list(client, method, count * k));

const restCalls =
  (upstream: string, args: object): Row =>
  async (stage) => {
    await listed(stage.client, 200 * stage.k);
    return calls(upstream, (k) => ({ body: records(10)(k), ...args }))(stage);
  };

const reads =
  (uri: (n: number, k: number) => string, method = "resources/read"): Row =>
  ({ client, k }) =>
  async (n) => {
    const reply = await client.request(method, { uri: uri(n, k) });
    check((reply.skill ?? reply.contents?.[0])?.uri === uri(n, k), reply);
  };

const connects = http(({ connect }) => async (n) => {
  const client = await connect(n % 100);
  check(client.hello.instructions, client.hello);
  await client.end();
});

const unknownTool: Row =
  ({ client }) =>
  async (n) => {
    const reply = await tool(client, `no_such_tool_${n}`, {});
    check(reply.error?.code === -32602 || reply.error?.message.includes("-32602"), reply);
  };

/** Resolves when each client has had `count` notifications of this method. */
const heard = (clients: Client[], method: string, count = 1) =>
  atOnce(clients.length, (at) => {
    const { promise, resolve } = Promise.withResolvers<void>();
    let left = count;
    clients[at].onNotification = (message) => message.method === `notifications/${method}` && --left === 0 && resolve();
    return promise;
  });

const notifies =
  (upstream: string, kind: "progress" | "logs"): Row =>
  async ({ client, k }) => {
    const isModern = client instanceof ModernClient;
    if (!isModern) await client.request("logging/setLevel", { level: "info" });
    return async (n) => {
      const all = heard([client], kind === "logs" ? "message" : kind, 10 * k);
      const _meta = { progressToken: n, ...(isModern && { [Meta.logLevel]: "info" }) };
      said(await client.request("tools/call", { ...paramsOf(toolOf(upstream), n, { [kind]: 10 * k }), _meta }), n);
      await all;
    };
  };

const form = (k: number) => ({
  method: "elicitation/create",
  params: {
    message: prose(k, 150 * k),
    requestedSchema: { type: "object", properties: { approve: { type: "boolean" } } },
  },
});
const sampling = (k: number) => ({
  method: "sampling/createMessage",
  params: {
    maxTokens: 100,
    messages: times(10 * k, (n) => ({ role: "user", content: { type: "text", text: prose(n, 80) } })),
  },
});

const subscribes = (upstream: string) =>
  http(({ connect, k }) => async (n) => {
    const client = await connect(0);
    await client.listen(times(20 * k, (at) => `switchyard://${upstream}/${uriOf(n * 1000 + at)}`));
    await client.end();
  });

/** With `clients` that each watch `count` resources of the upstream `up`. */
async function updates({ servers }: Stage, clients: Client[], count: number): Promise<Operation> {
  await Promise.all(clients.map((client) => client.listen(times(count, (n) => `switchyard://up/${uriOf(n)}`))));
  return (n) =>
    Promise.all([heard(clients, "resources/updated"), servers.update(servers.url(0, 20), uriOf(n % count))]);
}

const afterChange =
  (url: (k: number, servers: Servers) => string, count: number): Row =>
  async ({ client, servers, k }) => {
    await listed(client, count * k);
    await client.listen([]);
    return async (n) => {
      await Promise.all([heard([client], "tools/list_changed"), servers.changeTools(url(k, servers), `Version ${n}`)]);
      check(
        (await list(client, "tools/list", count * k)).some(({ title }) => title === `Version ${n}`),
        "an old list",
      );
    };
  };

async function hanging({ client, servers }: Stage, n: number | string): Promise<() => Promise<void>> {
  const [begun, cancelled] = [servers.next(`hanging ${n}`), servers.next(`cancelled ${n}`)];
  const cancel = client.start({ name: toolOf("up"), arguments: { text: n, hang: true } });
  await begun;
  return () => Promise.all([cancelled, cancel()]).then(() => {});
}

/** HTTP+SSE is older than tasks. */
const withTasks =
  (make: (stage: Stage, ids: string[]) => Operation): Row =>
  async (stage) => {
    const { client, k, after } = stage;
    if (client instanceof SseClient) return undefined;
    const ids = await atOnce(20 * k, (n) => client.startTask(paramsOf(toolOf("jobs"), n, { task: "working" })));
    check(ids.every(Boolean), ids);
    after(() => atOnce(ids.length, (n) => client.request("tasks/cancel", { taskId: ids[n] })));
    return make(stage, ids);
  };

const wait = (client: Client, handle: string, cancel = false) => tool(client, "switchyard__wait", { handle, cancel });
const payment = (n: number) => paramsOf(toolOf("pay"), n, { amount: 600, records: recordsOf(3) });
const hold = async (client: Client, n: number): Promise<string> =>
  (await refused(client, payment(n), "approval")).handle;

/** Other callers hold the open requests, ten each. They are made once, and stay. */
let openApprovals = 0;
const amongApprovals =
  (make: Row): Row =>
  async (stage) => {
    for (; stage.connect && openApprovals < 50 * stage.k; openApprovals += 10) {
      const other = await stage.connect(1 + openApprovals / 10);
      await atOnce(10, (n) => hold(other, n));
    }
    return make(stage);
  };

async function detach(client: Client, n: number): Promise<string> {
  const reply = await client.request("tools/call", paramsOf(toolOf("slow"), n, { hang: true }));
  check(reply._meta?.[Meta.running], reply);
  return reply._meta[Meta.running].handle;
}

const upstreams = (count: number, make: (n: number) => object) =>
  Object.fromEntries(times(count, (n) => [`s${n}`, make(n)]));
const five = (k: number, { url }: Servers) => upstreams(5, (n) => ({ url: url(n + 1, 40 * k) }));
const one = ({ url }: Servers, more = {}) => ({ url: url(0, 20), ...more });
const ALL = { allow: ["*"] };
let newCallers = 0;
let issuer: Awaited<ReturnType<typeof startIssuer>>;
const issued: Promise<string>[] = [];
const entered: Promise<unknown>[] = [];

export const SCENES: Scene[] = [
  {
    config: (_, servers) => ({
      upstreams: {
        up: one(servers),
        old: { url: servers.url(0, 20, "legacy"), roots: true },
        asks: one(servers, { tools: { "*": { confirm: true } } }),
        jobs: { url: servers.url(WITH_TASKS, 20) },
        slow: one(servers, { detachAfter: "1ms" }),
        named: one(servers, { identity: true }),
        mirrored: one(servers, { mirror: { url: servers.url(9, 20) } }),
      },
    }),
    rows: {
      "A call with 10 records": calls("up", records(10)),
      "10 progress notifications": notifies("up", "progress"),
      "10 progress notifications from a 2025 server": notifies("old", "progress"),
      "10 log lines": notifies("up", "logs"),
      "An elicitation of 1 kB": calls("up", (k) => ({ ask: form(k) })),
      "An elicitation of 1 kB from a 2025 server": calls("old", (k) => ({ ask: form(k) })),
      "Sampling with 10 messages": calls("up", (k) => ({ ask: sampling(k) })),
      "Sampling with 10 messages from a 2025 server": calls("old", (k) => ({ ask: sampling(k) })),
      "Roots, for a call with 10 records": calls("up", (k) => ({ ask: { method: "roots/list" }, ...records(10)(k) })),
      "`confirm`, with 10 records": calls("asks", records(10)),
      "Subscribing to 20 resources, and leaving": subscribes("up"),
      "An update of one of 100 subscribed resources": (stage) => updates(stage, [stage.client], 100 * stage.k),
      "An update for 20 subscribers": http(async (stage) =>
        updates(stage, await atOnce(20 * stage.k, stage.connect), 1),
      ),
      "A change of the tools for 20 subscribers": http(async ({ connect, servers, k }) => {
        const clients = await atOnce(20 * k, connect);
        await Promise.all(clients.map((client) => client.listen([])));
        const url = servers.url(WITH_TASKS, 20);
        return (n) => Promise.all([heard(clients, "tools/list_changed"), servers.changeTools(url, `Version ${n}`)]);
      }),
      "Subscribing to 20 resources of a 2025 server, and leaving": subscribes("old"),
      "A cancellation among 20 running calls": async (stage) => {
        for (const cancel of await atOnce(20 * stage.k, (n) => hanging(stage, `other ${n}`))) stage.after(cancel);
        return async (n) => (await hanging(stage, n))();
      },
      "Polling one of 20 tasks": withTasks(({ client }, ids) => async (n) => {
        const reply = await client.request("tasks/get", { taskId: ids[n % ids.length] });
        check(reply.status === "working", reply);
      }),
      "Listing 20 tasks": withTasks(({ client }, ids) =>
        client instanceof ModernClient ? undefined : () => list(client, "tasks/list", Math.min(ids.length, 20)),
      ),
      "10 ms in which 20 tasks are followed": withTasks(() => () => Bun.sleep(10)),
      "Starting and cancelling a task among 20": withTasks(({ client }) => async (n) => {
        const taskId = await client.startTask(paramsOf(toolOf("jobs"), n, { task: "working" }));
        const reply = await client.request("tasks/cancel", { taskId });
        check(!reply.error, reply);
      }),
      "Detaching and cancelling a call among 20": async ({ client, k, after }) => {
        for (const handle of await atOnce(20 * k, (n) => detach(client, n))) after(() => wait(client, handle, true));
        return async (n) => {
          const reply = await wait(client, await detach(client, n), true);
          check(/cancel/i.test(reply.content?.[0].text), reply);
        };
      },
      "A mirrored call with 10 records": ({ client, servers, k }) => {
        const args = records(10)(k);
        return (n) => Promise.all([servers.next("served /modern/9/20"), call(client, toolOf("mirrored"), n, args)]);
      },
      "`identity`, with 20 callers": callers(20, "named", { header: "switchyard-identity" }),
      "Sessions at a 2025 server for 20 callers": callers(20, "old"),
    },
  },
  {
    config: (k, servers) => ({
      upstreams: five(k, servers),
      toolsets: { half: { tools: times(100 * k, (n) => `s${n % 5}/${nameOf(Math.floor(n / 5))}`) } },
    }),
    rows: {
      "Listing 200 tools": lists("tools/list", 200),
      "Listing 200 prompts": lists("prompts/list", 200),
      "Listing 200 resources": lists("resources/list", 200),
      "Listing 200 templates": lists("resources/templates/list", 200),
      "Listing 200 tools after a change of 40": afterChange((k, { url }) => url(1, 40 * k), 200),
      "Listing 20 skills": lists("skills/list", 20),
      "Getting one of 20 skills": reads((n, k) => `skill://switchyard/s4/skill-${n % (4 * k)}/SKILL.md`, "skills/get"),
      "Connecting, with 200 tools": connects,
      "An unknown tool among 200": unknownTool,
      "Reading one of 200 resources": reads((n, k) => `switchyard://s4/${uriOf(n % (40 * k))}`),
      "Getting one of 200 prompts":
        ({ client, k }) =>
        async (n) => {
          const reply = await client.request("prompts/get", paramsOf(toolOf("s4", n % (40 * k)), n));
          said({ content: reply.messages?.map(({ content }) => content) }, n);
        },
      "A completion for one of 200 templates":
        ({ client, k }) =>
        async (n) => {
          const ref = { type: "ref/resource", uri: `switchyard://s4/${templateOf(n % (40 * k))}` };
          const reply = await client.request("completion/complete", { ref, argument: { name: "id", value: `${n}` } });
          check(reply.completion?.values[0] === `${n}`, reply);
        },
      "Listing a toolset that names 100 tools": http(async (stage) =>
        lists("tools/list", 100)({ ...stage, client: await stage.connect(0, "/half") }),
      ),
      "A call in a toolset that names 100 tools": http(async ({ connect, k }) => {
        const client = await connect(0, "/half");
        return (n) => call(client, toolOf("s4", n % (20 * k)), n);
      }),
    },
  },
  {
    config: (k, { url }) => ({ upstreams: { named: { url: url(6, 40 * k), identity: true } } }),
    rows: {
      "A new caller's first call with `identity`, which fetches 40 tools": http(
        ({ connect }) =>
          async (n) =>
            call(await connect(++newCallers % 1000), toolOf("named"), n),
      ),
    },
  },
  {
    config: (k, { url }) => ({ upstreams: upstreams(10 * k, (n) => ({ url: url(n + 10, n === 9 ? 11 : 10) })) }),
    rows: {
      "Listing the tools of 10 upstreams": lists("tools/list", 100),
      "The same after a change at one of 10 upstreams": afterChange((_, { url }) => url(10, 10), 100),
      "Connecting, with 10 upstreams": connects,
      "A call, with 10 upstreams": calls("s9"),
      "An unknown tool, with 10 upstreams": unknownTool,
      "A read, with 10 upstreams": reads((n, k) => `switchyard://s${n % (10 * k)}/${uriOf(1)}`),
      "A read by a server's own template, with 10 upstreams": reads((n) => templateOf(10).replace(/\{.*/, `${n}`)),
    },
  },
  {
    config: (k, servers) => ({ upstreams: five(k, servers), toolSearch: { above: 20 } }),
    rows: {
      "Searching 200 tools":
        ({ client }) =>
        async (n) => {
          const reply = await tool(client, "switchyard__search_tools", {
            query: `${nameOf(n % 40).replaceAll("_", " ")} ${prose(n, 4)}`,
          });
          check(reply.structuredContent?.tools.length === 5, reply);
        },
      "`switchyard__call_tool`, with 200 tools":
        ({ client }) =>
        async (n) =>
          said(await tool(client, "switchyard__call_tool", paramsOf(toolOf("s2", n % 40), n)), n),
    },
  },
  {
    config: (k, servers) => ({
      upstreams: { ...five(k, servers), up: one(servers) },
      access: [
        {
          allow: ["up/*"],
          when: "!has(args.records) || args.records.all(r, r.amount < 500 && !r.note.contains('DROP'))",
        },
        ...times(20 * k, (n) => ({ groups: [`team-${n}`], allow: [`s${n % 5}/*`, `s${(n + 1) % 5}/get_*`] })),
        ...times(20 * k, (n) => ({
          deny: [`s${n % 5}/${nameOf(n * 12 + 4)}`, `*/resource:file:///srv/secrets/${n}/*`],
        })),
        ...times(20 * k, (n) => ({ deny: [`*/${nameOf(n + 1)}`], when: `args.tenant != caller.claims.tenant` })),
      ],
    }),
    rows: {
      "A call under 60 rules": ({ client }) =>
        listed(client, 40).then(() => (n) => call(client, toolOf("s0", n % 4), n)),
      "A read under 60 rules": reads((n) => `switchyard://s0/${uriOf(n * 20)}`),
      "A condition on each of 10 records": calls("up", records(10)),
      "A refusal by one of 60 rules":
        ({ client }) =>
        (n) =>
          refused(client, paramsOf(toolOf("s0", 1), n, { tenant: "other" }), "policy"),
      ...Object.fromEntries(
        ["tools", "resources"].map((kind) => [
          `Listing ${kind} in 20 views of 200, under 60 rules`,
          http(async ({ connect, k }) => {
            const clients = await atOnce(20 * k, connect);
            await Promise.all(clients.slice(0, 5).map((client) => listed(client, 30 * k)));
            const next = (n) => list(clients[n % clients.length], `${kind}/list`, 30 * k);
            // Or the large size would time only each view's first list, and the usual size none.
            await inTurn(clients.length, next);
            return next;
          }),
        ]),
      ),
    },
  },
  {
    config: (k, servers) => ({
      upstreams: {
        up: one(servers),
        spent: one(servers),
        priced: one(servers, { cost: { expression: "double(args.records.filter(r, r.amount > 100).size()) * 0.01" } }),
        parallel: one(servers),
        watched: one(servers),
      },
      budgets: [
        ...times(3 * k, (n) => ({
          name: `all-${n}`,
          calls: 1e9,
          per: `${n + 1}m`,
          match: ["up/*"],
          scope: n % 3 ? "caller" : "all",
        })),
        ...times(20 * k, (n) => ({ name: `team-${n}`, calls: 1e9, per: "1h", groups: [`team-${n}`], match: ["up/*"] })),
        { name: "spent", calls: 1, per: "1h", match: ["spent/*"] },
        { name: "paid", spend: 1e8, resets: "day", match: ["priced/*"] },
        { name: "parallel", concurrent: 8, match: ["parallel/*"] },
      ],
      loop: { match: ["watched/*"] },
    }),
    rows: {
      "A call that 3 budgets count, of 20 callers with one more each": callers(20, "up"),
      "A price from 10 records": calls("priced", records(10)),
      "`concurrent`, with 20 callers": callers(20, "parallel"),
      "The loop guard, with 10 records": calls("watched", records(10)),
      "`switchyard__budget`, with 3 budgets":
        ({ client }) =>
        async () => {
          const reply = await tool(client, "switchyard__budget", {});
          check(reply.content?.[0].text.includes("all-2"), reply);
        },
      "A refusal by one of 20 budgets": async ({ client }) => {
        await tool(client, toolOf("spent"), { text: "" });
        return (n) => refused(client, paramsOf(toolOf("spent"), n), "budget");
      },
    },
  },
  {
    config: async (k, servers) => {
      issuer ??= await startIssuer();
      const openapi = join(scratchDir(), "openapi.json");
      await Bun.write(openapi, JSON.stringify(documentOf(100 * k)));
      const fixed = { tools: { "*": { arguments: { tenant: { claim: "tenant" }, id: { caller: true } } } } };
      return {
        upstreams: {
          up: one(servers),
          own: one(servers, { headers: { "X-Token": "${personal:token}" } }),
          traded: one(servers, {
            oauth: {
              grant: "token_exchange",
              tokenUrl: `${servers.origin}/token`,
              clientId: "bench",
              clientSecret: "a secret of the bench",
            },
          }),
          spread: { urls: times(2 * k, (n) => servers.url(n + 200, 20)), balance: "least-busy" },
          api: { openapi, url: `${servers.origin}/rest` },
          fixed: { openapi, url: `${servers.origin}/rest`, ...fixed },
        },
        auth: { jwt: [{ issuer: issuer.url, audience: "bench" }] },
      };
    },
    rows: {
      "A REST call with 10 records, of 100 operations": restCalls("api", { id: "é 1" }),
      "The same REST call with fixed arguments": restCalls("fixed", { tenant: undefined }),
      "JWTs of 20 callers": callers(20, "up", {}, (_, n) => issuer.sign({ sub: `person-${n}`, aud: "bench" })),
      "A new JWT with 20 groups": http(({ connect, k }) => async (n) => {
        const client = await connect(
          await issuer.sign({ sub: `person-${n}`, aud: "bench", groups: times(20 * k, nameOf) }),
          "/up",
        );
        await call(client, nameOf(0), n);
        await client.end();
      }),
      "Token exchange for 20 callers": callers(20, "traded", { header: "authorization" }, (_, n) =>
        issuer.sign({ sub: `person-${n}`, aud: "bench" }),
      ),
      "Issued keys of 20 callers": callers(
        20,
        "up",
        {},
        ({ proxy }, n) => (issued[n] ??= api(proxy, "POST", "keys", { caller: `issued-${n}` }).then(({ key }) => key)),
      ),
      "A refusal of an unknown key": http(({ client, proxy }) => {
        if (client instanceof SseClient) return undefined;
        return async (n) => {
          const reply = await new client.constructor(proxy.origin, "", `swy_unknown_${n}`).request("ping");
          check([401, 429].includes(reply.error?.status), reply);
        };
      }),
      "Personal keys of 10 callers": callers(10, "own", { header: "x-token" }, async ({ proxy }, n) => {
        entered[n] ??= browserOf(`bot-${n + 500}`, proxy).then(async (browser) =>
          browser.submit(
            await browser.visit(`${proxy.origin}/connections/own`),
            { token: `the-token-of-${n}-0123456789` },
            "/connections/own",
          ),
        );
        return entered[n].then(() => n + 500);
      }),
      "A call to one of 2 addresses": calls("spread"),
    },
  },
  {
    config: (k, servers) => ({
      upstreams: {
        pay: one(servers),
        web: one(servers, { labels: times(2 * k, (n) => `label-${n}`) }),
        hooked: one(servers),
      },
      access: [ALL, { ask: ["pay/*"], when: "args.amount > 500" }, { deny: ["web/*"], when: "'private' in seen" }],
      hooks: [{ name: "dlp", url: `${servers.origin}/hook`, stages: ["call", "result"], match: ["hooked/*"] }],
      notify: [{ url: `${servers.origin}/notify`, events: ["approval_decided"] }],
    }),
    rows: {
      "Asking for approval and withdrawing, among 50 open": amongApprovals(async (stage) => {
        const client = stage.connect ? await stage.connect(100 + (++newCallers % 900)) : stage.client;
        const withdraw = async (n: number) => {
          const reply = await wait(client, await hold(client, n), true);
          check(/withdrawn,/.test(reply.content?.[0].text), reply);
        };
        // A caller may withdraw only 100 in ten minutes.
        return Object.assign(withdraw, { most: 20 });
      }),
      "Joining an approval, among 50 open": amongApprovals(
        ({ client }) =>
          () =>
            hold(client, 0),
      ),
      "Asking, approving, `notify` and waiting, among 50 open": http(
        amongApprovals(({ client, proxy, servers }) => async (n) => {
          const handle = await hold(client, n);
          await Promise.all([
            servers.next("notify"),
            api(proxy, "POST", `approvals/${handle}`, { decision: "approve" }),
          ]);
          said(await wait(client, handle), n);
        }),
      ),
      "Asking and denying, while 20 others wait": http(async ({ connect, client, proxy, k, after }) => {
        await atOnce(20 * k, async (n) => {
          const other = await connect(n + 1);
          after(other.start({ name: "switchyard__wait", arguments: { handle: await hold(other, 0) } }));
        });
        return async (n) => {
          const reply = await api(proxy, "POST", `approvals/${await hold(client, n)}`, { decision: "deny" });
          check(reply.state === "denied", reply);
        };
      }),
      "2 labels, and a rule on them": calls("web"),
      "A hook on a call with 10 records, and on its result": calls("hooked", records(10)),
    },
  },
  {
    async config(k, servers) {
      const config = { upstreams: five(k, servers), lock: { file: join(scratchDir(), "lock.json"), onDrift: "warn" } };
      const { code, stderr } = await runCli(["lock", "--config", writeConfig(config)]);
      check(code === 0, stderr);
      return config;
    },
    rows: {
      "A call, with 200 locked tools": ({ client, k }) =>
        listed(client, 200 * k).then(() => (n) => call(client, toolOf("s3"), n)),
      "Listing 200 locked tools after a change of 40": afterChange((k, { url }) => url(1, 40 * k), 200),
    },
  },
  {
    env: ({ origin }) => ({ OTEL_EXPORTER_OTLP_ENDPOINT: `${origin}/traces`, OTEL_BSP_SCHEDULE_DELAY: "50" }),
    config: (_, servers) => ({
      upstreams: { up: one(servers) },
      audit: { arguments: "full", otlp: { url: `${servers.origin}/logs` } },
    }),
    rows: {
      "Tracing and audit by OTLP, with 10 records": (stage) => {
        const exported = Promise.all(["traces", "logs"].map(stage.servers.next));
        stage.after(() => exported);
        return calls("up", records(10))(stage);
      },
    },
  },
];
