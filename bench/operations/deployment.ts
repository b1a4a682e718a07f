import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { digestOf, keyIdOf } from "../../src/access/keys.ts";
import { loadConfig } from "../../src/config/load.ts";
import { openStore } from "../../src/store/open.ts";
import { ReplicatedMap } from "../../src/store/replicated-map.ts";
import type { Store } from "../../src/store/store.ts";
import { TRAFFIC_RANGES, trafficRecordAt } from "../../src/telemetry/traffic.ts";
import { ADMIN_TOKEN, api } from "../../test/support/admin.ts";
import { startProxy, writeConfig } from "../../test/support/proxy.ts";
import { seeded } from "../../test/support/random.ts";
import { startRedis } from "../../test/support/redis.ts";
import { scratchDir } from "../../test/support/scratch.ts";
import { SECRET_KEY, startCompanyProvider } from "../../test/support/sign-in.ts";
import { freePort } from "../../test/support/wait.ts";
import { modernHeaders, modernMessage, poster } from "../callers.ts";
import { keyOf, startUpstream } from "../stage.ts";
import { signInSteps } from "./sign-in.ts";

export const USUAL = {
  upstreams: 20,
  teamFiles: 4,
  configKeys: 500,
  issuedKeys: 480,
  people: 20,
  groups: 20,
  toolsets: 5,
  calls: 3000,
  approvals: 30,
  grants: 30,
  suspensions: 20,
};

const THINGS = "invoice ticket customer order deployment page contact payment incident report lead shipment".split(" ");
const VERBS = "get list search create update delete export".split(" ");
const NAMES = "ann bo chidi dana émile farah goran hana ivo june kenji lúcia".split(" ");
const times = <T>(count: number, make: (n: number) => T): T[] => Array.from({ length: count }, (_, n) => make(n));
const cycled = <T>(items: T[], n: number): T => items[n % items.length];

function toolsOf(count: number, random) {
  const sentence = () => `Use it to ${random.pick(VERBS)} the ${random.pick(THINGS)} of a ${random.pick(THINGS)}.`;
  const field = () => [`${random.pick(THINGS)}_id`, { type: "string", description: sentence() }];
  return times(count, (n) => ({
    name: `${cycled(VERBS, n)}_${cycled(THINGS, n)}`,
    description: times(random.int(1, 12), sentence).join(" "),
    inputSchema: { type: "object", properties: Object.fromEntries(times(random.int(1, 8), field)) },
    annotations: { readOnlyHint: n % VERBS.length < 3 },
  }));
}

/** The part of a config that grows with the deployment's teams. */
function policyOf(groups: string[], names: string[]) {
  return {
    access: [
      { groups: ["staff"], allow: ["*/get_*", "*/list_*", "*/search_*", "*/echo"] },
      { ask: ["*/echo"], when: "args.amount > 5000", approvers: { groups: ["finance"] } },
      { deny: ["*/export_*"], when: "'untrusted' in seen" },
      ...groups.map((group, n) => ({
        groups: [group],
        allow: [`${cycled(names, n)}/*`],
        ...(n % 2 && { when: `args.amount < ${900 + n}` }),
      })),
    ],
    budgets: [
      { name: "burst", calls: 1e6, per: "1m" },
      { name: "daily", spend: 1e6, resets: "day", overrides: groups.map((one) => ({ groups: [one], spend: 2e6 })) },
      { name: "teams", calls: 1e8, resets: "month", scope: "group", groups },
      ...names
        .filter((_, n) => n % 5 === 0)
        .map((name) => ({ name: `${name}-hourly`, calls: 1e5, per: "1h", match: [`${name}/*`] })),
    ],
  };
}

/** A week in which every upstream was called all the time. */
export async function fillTraffic({ records }: Store, names: string[]) {
  const random = seeded(1);
  for (const range of Object.values(TRAFFIC_RANGES)) {
    const [{ stepMs, steps }, now] = [range, Date.now()];
    for (const time of times(steps, (age) => (Math.floor(now / stepMs) - age) * stepMs)) {
      const step = JSON.stringify(names.map((name) => [name, times(21, (n) => (n < 14 ? random.int(0, 300) : 0))]));
      const start = `${time - (time % (12 * stepMs))}`;
      await records.write(trafficRecordAt(range, time), { v: "1", start, [time]: step }, steps * stepMs);
    }
  }
}

/** What would take too long through a server. */
async function fillStore(file: string, keys, names: string[]) {
  const { redis, dataDir } = (await loadConfig(file)).config;
  const store = await openStore(redis, { capacity: () => 1000, dataDir });
  const entries = keys.map(({ key, ...rest }) => {
    const entry = { sha256: digestOf(key), ...rest, createdAt: new Date().toISOString(), operator: "token" };
    return [`key=${keyIdOf(entry.sha256)}`, entry];
  });
  await new ReplicatedMap({ name: "keys" }).in(store).set(Object.fromEntries(entries));
  await fillTraffic(store, names);
  await store.close();
}

/** A running server, `scale` times the usual size, that has been in use. `main` is the program. */
export async function deployment(main: string, scale: number, hasRedis: boolean) {
  const size = Object.fromEntries(Object.entries(USUAL).map(([name, count]) => [name, count * scale]));
  const [dir, random] = [scratchDir(), seeded(scale)];
  const servers = await Promise.all(
    [8, 22, 42].map(async (count) => {
      const [tools, file] = [toolsOf(count, random), join(dir, `tools${count}.json`)];
      writeFileSync(file, JSON.stringify(tools));
      return { tools, url: `${(await startUpstream(file)).url}/mcp` };
    }),
  );
  const names = times(size.upstreams, (n) => `${cycled(THINGS, n)}s-${n}`);
  const groups = times(size.groups, (n) => `team-${cycled(THINGS, n)}-${n}`);
  const keys = times(size.configKeys + size.issuedKeys, (n) => ({
    caller: `${random.pick(NAMES)}-${random.pick(THINGS)}-bot-${n}`,
    key: keyOf(n),
    groups: ["staff", cycled(groups, n)],
    claims: { centre: `cc-${n % 37}` },
  }));
  const people = times(size.people, (n) => `person.${n}@example.com`);
  const claimsOf = (email, n) => ({ email, email_verified: true, groups: ["staff", "finance", cycled(groups, n)] });
  const company = await startCompanyProvider(Object.fromEntries(people.map((one, n) => [one, claimsOf(one, n)])));

  const upstreams = names.map((name, n) => {
    const { url } = cycled(servers, n);
    if (n < size.teamFiles) return [name, { url }];
    const extras = [
      { mirror: { url: cycled(servers, n + 1).url } },
      { labels: ["untrusted"] },
      { tools: { "search_*": { cost: 2.5 } } },
    ];
    return [name, { url, ...extras[n % 10] }];
  });
  mkdirSync(join(dir, "teams"));
  for (const [name, upstream] of upstreams.splice(0, size.teamFiles))
    writeFileSync(join(dir, `teams/${name}.yaml`), Bun.YAML.stringify({ upstreams: { [name]: upstream } }, null, 2));
  const personal = { url: servers[0].url, headers: { authorization: "Bearer $".concat("{personal:token}") } };
  const toolset = (n) => [`set-${n}`, { tools: times(4, (k) => `${cycled(names, n * 3 + k)}/*`) }];
  const redis = hasRedis ? await startRedis() : undefined;
  const config = {
    listen: `127.0.0.1:${freePort()}`,
    admin: { listen: `127.0.0.1:${freePort()}`, token: ADMIN_TOKEN },
    ...(redis ? { redis: { url: redis.url } } : { dataDir: join(dir, "data") }),
    secretKeys: [SECRET_KEY],
    upstreams: { ...Object.fromEntries(upstreams), forge: personal },
    teamFiles: { files: "teams/*.yaml", hosts: ["127.0.0.1"] },
    toolsets: Object.fromEntries(times(size.toolsets, toolset)),
    auth: {
      signIn: company.signIn,
      keys: keys.slice(0, size.configKeys).map(({ key, ...rest }) => ({ ...rest, sha256: digestOf(key) })),
    },
    ...policyOf(groups, names),
    ledger: { costCentreClaim: "centre" },
    history: {},
    audit: { file: join(dir, "audit.jsonl"), arguments: "full", chain: true },
  };
  const file = writeConfig(config, join(dir, "switchyard.yaml"));
  writeFileSync(file, Bun.YAML.stringify(await Bun.file(file).json(), null, 2));
  await fillStore(file, keys.slice(size.configKeys), names);
  await company.allow(`http://${config.listen}`);

  const { post } = poster({ url: `http://${config.listen}/mcp`, key: keyOf, tool: undefined });
  const call = async (caller: number, name: string, amount: number) => {
    const args = { text: `the ${random.pick(THINGS)} of ${random.pick(NAMES)}`, amount };
    const headers = { ...modernHeaders("tools/call"), "mcp-name": name };
    return (await post(caller, modernMessage("tools/call", { name, arguments: args }), headers)).start;
  };
  let held = 0;
  const site = {
    size,
    dir,
    file,
    main,
    redis,
    names,
    keys,
    people,
    audit: config.audit.file,
    proxy: await startProxy(file, { main }),
    /** One for each person, who is signed in there. */
    browsers: [],
    /** Resolves to the id of a new request for approval. */
    async hold(): Promise<string> {
      const reply = await call(++held % size.configKeys, `${cycled(names, held)}__echo`, 6000 + held);
      return /\/approvals\/([\w-]+)/.exec(reply)[1];
    },
    async api(method: string, path: string, body = undefined) {
      const reply = await api(site.proxy, method, path, body);
      if (reply.status !== 200) throw new Error(`${method} ${path}: ${JSON.stringify(reply)}`);
      return reply;
    },
  };

  for (const [n, { caller }] of keys.slice(0, size.grants).entries())
    await site.api("POST", "grants", { caller, budget: "daily", amount: 10 + n, for: "7d", reason: "month end" });
  for (const { caller } of keys.slice(-size.suspensions)) await site.api("POST", "suspensions", { caller });
  for (let n = 0; n < size.approvals; n++) await site.hold();
  for (const person of people) {
    const visit = {};
    for (const step of Object.values(signInSteps(site, person))) await step(visit);
    site.browsers.push(visit.browser);
  }
  let calls = size.calls;
  const caller = async () => {
    while (calls-- > 0) {
      // A few callers and upstreams have most of the calls.
      const [who, where] = [keys, names].map(({ length }) => Math.floor(random.next() ** 2 * length));
      await call(who, `${names[where]}__${random.pick(cycled(servers, where).tools).name}`, random.int(1, 1000));
    }
  };
  await Promise.all(times(16, caller));
  return site;
}

export type Deployment = Awaited<ReturnType<typeof deployment>>;
