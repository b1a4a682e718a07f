import { API_BASE } from "../../src/admin/api/operation.ts";
import { OPERATIONS, type OperationName } from "../../src/admin/api/table.ts";
import { ADMIN_TOKEN } from "../../test/support/admin.ts";
import type { Deployment } from "./deployment.ts";
import { formOf, signInSteps } from "./sign-in.ts";

/** Prepares, which is not timed, and gives the request and a text that its answer must hold. */
export type Request = (site: Deployment) => Promise<[send: () => Promise<string>, expected: string]>;

type Case = (site: Deployment, caller: string) => Promise<[input: object, expected: string]> | [object, string];

let unique = 0;
const other = ({ keys }: Deployment): string => keys[100 + (unique++ % 300)].caller;
export const newKey = async (site: Deployment) => (await site.api("POST", "keys", { caller: `new-${unique++}` })).id;
const GRANT = { budget: "daily", amount: 5, for: "1h" };
const echo = ({ names }: Deployment) => ({ tool: `${names[7]}__echo`, arguments: { text: "hello", amount: 1 } });

/** A further name after a comma is another input for the same operation. */
const CASES: Record<OperationName | `${OperationName}, ${string}`, Case> = {
  listCalls: () => [{}, '"durationMs"'],
  "listCalls, none found": () => [{ caller: "nobody" }, '"calls":[]'],
  runCall: (site, caller) => [{ caller, ...echo(site) }, '"text":"hello"'],
  explainCall: (site, caller) => [{ caller, ...echo(site) }, '"allowed":true'],
  getTraffic: () => [{ range: "24h" }, '"steps"'],
  listReplicas: () => [{}, '"ready":true'],
  listUpstreams: ({ names }) => [{}, names.at(-1)],
  getUsage: (_, caller) => [{}, caller],
  "getUsage, as CSV": (_, caller) => [{ by: "caller,tool", format: "csv" }, caller],
  listApprovals: () => [{ state: "pending" }, '"amount":6001'],
  getApproval: async (site) => [{ id: await site.hold() }, '"amount":6'],
  decideApproval: async (site) => [{ id: await site.hold(), decision: "approve" }, '"state":"approved"'],
  createKey: () => [{ caller: `new-${unique++}`, groups: ["staff"] }, '"key":"swy_'],
  listKeys: ({ keys }) => [{}, keys.at(-1).caller],
  "listKeys, of one caller": (_, caller) => [{ caller }, '"lastUsedAt"'],
  revokeKey: async (site) => [{ id: await newKey(site) }, '"caller":"new-'],
  createGrant: (site) => [{ caller: other(site), ...GRANT }, '"amount":5'],
  listGrants: () => [{}, "month end"],
  revokeGrant: async (site, caller) => [{ id: (await site.api("POST", "grants", { caller, ...GRANT })).id }, caller],
  createSuspension: ({ keys }) => [{ caller: keys.at(-1).caller }, '"since"'],
  "createSuspension, misspelt": ({ keys }) => [{ caller: `${keys.at(-1).caller}x` }, "did you mean"],
  listSuspensions: ({ keys }) => [{}, keys.at(-2).caller],
  async liftSuspension(site) {
    const { caller } = await site.api("POST", "suspensions", { caller: other(site) });
    return [{ caller }, '"lifted":true'];
  },
  getBudgets: (_, caller) => [{ caller }, '"granted"'],
  resetBudgets: (site) => [{ caller: other(site) }, '"reset"'],
  resetLoops: (_, caller) => [{ caller }, caller],
  listConnections: ({ people }) => [{ caller: `sso:${people[0]}` }, '"connections"'],
  endConnections: (_, caller) => [{ caller }, '"ended":[]'],
  listSignIns: ({ people }) => [{ caller: `sso:${people[0]}` }, '"expiresAt"'],
  endSignIns: ({ people }) => [{ caller: `sso:${people[2 + (unique++ % 18)]}` }, '"ended"'],
  listCallers: ({ keys }) => [{}, keys.at(-1).caller],
  listChanges: () => [{}, "grant_created"],
  listMirrors: () => [{}, '"same"'],
  getStatus: () => [{}, '"ready":true'],
};

async function admin({ proxy }: Deployment, path: string, method = "GET", body = undefined): Promise<string> {
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" };
  const response = await fetch(new URL(path, proxy.admin), { method, headers, body });
  if (!response.ok) throw new Error(`${path} answered ${response.status}: ${await response.text()}`);
  return response.text();
}

function operation(name: string, make: Case): Request {
  const { method, path } = OPERATIONS[name.split(",")[0]];
  return async (site) => {
    const [{ id, ...input }, expected] = await make(site, site.keys[0].caller);
    const [query, body] = method === "POST" ? ["", JSON.stringify(input)] : [`?${new URLSearchParams(input)}`];
    return [() => admin(site, API_BASE + path.replace("{id}", id) + query, method, body), expected];
  };
}

/** Each path with what its page must hold. CALLER, TOOL and APPROVAL stand for one of the deployment's. */
const ADMIN_PAGES = {
  "/healthz": "ok",
  "/readyz": "ready",
  "/metrics": "switchyard_upstream_up{",
  "/api/v1/openapi.json": '"listCalls"',
  "/": "tickets-1",
  "/?q=search+invoice": "search_",
  "/problems": "<main>",
  "/traffic": "Traffic",
  "/traffic?range=7d": "tickets-1",
  "/calls": "-bot-",
  "/calls?caller=nobody": "None of the calls",
  "/replicas": "this one",
  "/mirrors": "get_invoice",
  "/approvals": "echo",
  "/approvals?id=APPROVAL": "amount",
  "/callers": "-bot-",
  "/caller?id=CALLER": "month end",
  "/keys": "-bot-",
  "/keys?q=bot-1&sort=Caller": "-bot-1",
  "/spending": "-bot-",
  "/spending.csv": "-bot-",
  "/changes": "-bot-",
  "/explain": "Explain",
  "/explain?caller=CALLER&tool=TOOL": "daily",
  "/run?tool=TOOL": "__echo",
};
const PEOPLE_PAGES = {
  "/": "set-0",
  "/tools": "get_invoice",
  "/tools?q=invoice": "get_invoice",
  "/approvals": "Also waiting for you",
  "/approvals/APPROVAL": "amount",
  "/connections/forge": "Your key for forge",
  "/.well-known/oauth-authorization-server": "token_endpoint",
};

function pages(prefix: string, table: object, get: (site: Deployment, path: string) => Promise<string>) {
  return Object.entries(table).map(([path, expected]): [string, Request] => [
    `${prefix} ${path}`,
    async (site) => {
      const approval = path.includes("APPROVAL") && (await site.hold());
      const values = { CALLER: site.keys[0].caller, TOOL: echo(site).tool, APPROVAL: approval };
      const filled = path.replace(/[A-Z]{4,}/g, (name) => values[name]);
      return [() => get(site, filled), expected];
    },
  ]);
}

const browse = ({ browsers, proxy }: Deployment, path: string, fields = undefined) =>
  browsers[0](proxy.origin + path, fields);

/** Posts the first form of a page, and follows the redirect. */
function form(pathOf: (site: Deployment) => Promise<string> | string, fields: object, expected: string): Request {
  return async (site) => {
    const path = await pathOf(site);
    const { text } = await browse(site, path);
    const send = async () => (await browse(site, path, { ...formOf(text), ...fields })).next;
    return [async () => (await site.browsers[0](await send())).text, expected];
  };
}

function signInStep(name: string): Request {
  return async (site) => {
    const [steps, visit] = [signInSteps(site, site.people[1]), {}];
    for (const [earlier, step] of Object.entries(steps)) {
      if (earlier === name) break;
      await step(visit);
    }
    return [() => steps[name](visit), { register: "client_id", "consent page": "Allow" }[name] ?? "swy"];
  };
}

export const REQUESTS: Record<string, Request> = Object.fromEntries([
  ...Object.entries(CASES).map(([name, make]) => [`API ${name}`, operation(name, make)]),
  ...pages("Admin", ADMIN_PAGES, admin),
  ...pages("People", PEOPLE_PAGES, async (site, path) => (await browse(site, path)).text),
  ["People approve", form(async (site) => `/approvals/${await site.hold()}`, { decision: "approve" }, "Approved by")],
  ["People save a key", form(() => "/connections/forge", { token: "a-personal-key" }, "Key saved")],
  ...Object.keys(signInSteps({ proxy: {} }, "")).map((name) => [`Sign-in: ${name}`, signInStep(name)]),
]);

const missing = Object.keys(OPERATIONS).filter((name) => !(name in CASES));
if (missing.length > 0) throw new Error(`The benchmark has no case for ${missing.join(", ")}.`);
