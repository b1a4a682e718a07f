import { z } from "zod";
import { describeSuspension } from "../../../access/grounds.ts";
import { withIssuedKeys } from "../../../access/issued-keys.ts";
import { callerNamed } from "../../../access/named-callers.ts";
import { readSuspensions } from "../../../access/suspensions.ts";
import { exposedName } from "../../../catalog/names.ts";
import type { Config } from "../../../config/schema.ts";
import { didYouMean } from "../../../config/suggest.ts";
import { type Explanation, explain } from "../../../gateway/explain.ts";
import type { GatewayContext } from "../../../gateway/request.ts";
import { isObject, type JsonObject, parseExact } from "../../../protocol/json.ts";
import { OUTCOMES } from "../../../protocol/refusal.ts";
import { ANONYMOUS, type Caller } from "../../../runtime/caller.ts";
import type { Store } from "../../../store/store.ts";
import { searchHistory } from "../../../telemetry/call-search.ts";
import { budgetUsage, keyId } from "../fields.ts";
import { isExpired, keyIdOfEntry, presentKeyFirst, recentCallers } from "../known-callers.ts";
import { operation } from "../operation.ts";
import { OperationError } from "../operation-error.ts";

const object = z.record(z.string(), z.unknown());

export const callFields = {
  caller: z.string().min(1).describe("A key's caller, or <issuer's name>:<callerClaim> for a token."),
  tool: z.string().min(1).describe("The tool's name, as the caller would send it, or its id."),
  arguments: z
    .union([object, z.string()], { error: "expected an object, or its JSON as text" })
    .default({})
    .describe("An object, or its JSON as text, which keeps every digit of its numbers."),
  upstream: z.string().optional().describe("For a call on /mcp/<upstream>."),
  toolset: z.string().optional().describe("For a call on /mcp/<toolset>."),
  key: keyId.optional().describe("The caller's key, by its id. Without it, one that has not expired."),
};

const input = z.strictObject({
  ...callFields,
  groups: z.array(z.string()).default([]).describe("Further groups of the caller."),
  claims: object.default({}).describe("Further claims of the caller."),
});

const budget = budgetUsage.extend({
  fits: z.boolean().describe("Whether this call fits in what is left."),
});

const output: z.ZodType<Explanation> = z.object({
  caller: z.string(),
  groups: z.array(z.string()),
  id: z.string(),
  allowed: z.boolean(),
  outcome: z.enum(OUTCOMES).optional(),
  reason: z.string().optional(),
  rule: z.string().optional(),
  access: z.string().optional(),
  suspended: z.boolean(),
  lock: z.enum(["held", "passes"]).optional(),
  needsApproval: z.boolean(),
  asks: z
    .array(z.object({ source: z.string(), approvers: z.string(), reason: z.string().optional() }))
    .describe("The rules and hooks that ask for an approval, and `confirm`, each with who gives it."),
  hook: z
    .string()
    .optional()
    .describe("The hook that denies, asks about or changes the call. Hooks are asked with dryRun."),
  arguments: z.unknown().optional().describe("Where a hook changes them: the arguments that would be sent."),
  observed: z.array(z.string()).optional().describe("The rules and hooks in observe mode that would decide otherwise."),
  cost: z.number().optional(),
  budgets: z.array(budget),
  notes: z.array(z.string()),
});

type Given = z.output<z.ZodObject<typeof callFields>> & Partial<z.output<typeof input>>;

function argumentsOf(given: JsonObject | string, maxDepth: number): JsonObject {
  let args: unknown;
  try {
    args = parseExact(typeof given === "string" ? given : JSON.stringify(given), maxDepth);
  } catch (error) {
    throw new OperationError(400, `is not JSON: ${(error as Error).message}`, "arguments");
  }
  if (!isObject(args)) throw new OperationError(400, 'expected a JSON object, such as {"path": "/data"}', "arguments");
  return args;
}

/** Only a token knows its caller's groups. The history, or else the ledger, has those of the last one that was used. */
async function lastGroupsOf({ config }: GatewayContext, store: Store, { id }: Caller): Promise<string[] | undefined> {
  if (!store.up) return undefined;
  if (!config.history) return (await recentCallers(store)).get(id);
  const { calls } = await searchHistory(store.history, { caller: [id] }, { limit: 20 });
  return calls.find(({ caller, operator }) => caller === id && !operator)?.groups as string[] | undefined;
}

/** An id, as the audit log shows it, is the tool's name on its upstream's own route. */
export function routeAndName({ upstreams, names }: Config, { tool, upstream, toolset }: Given) {
  const [, head = "", name = ""] = /^([^/]+)\/(.+)$/s.exec(tool) ?? [];
  const owner = Object.hasOwn(upstreams, head) ? upstreams[head] : undefined;
  if (!owner || upstream !== undefined) return { route: toolset ?? upstream, name: tool };
  if (toolset === undefined) return { route: head, name };
  const shown = owner.tools[name]?.name ?? name;
  return { route: toolset, name: owner.prefix ? exposedName(head, shown, names.maxLength) : shown };
}

/** The call that an operator means. `keyProblem` says why its caller could not make it at all. */
export async function describedCall(context: GatewayContext, store: Store, given: Given) {
  const { config } = context;
  const { route, name } = routeAndName(config, given);
  const kind = given.toolset === undefined ? "upstream" : "toolset";
  const routes = Object.keys({ ...config.upstreams, ...config.toolsets });
  if (route !== undefined && !routes.includes(route))
    throw new OperationError(400, `no ${kind} is named "${route}"${didYouMean(route, routes)}`, kind);
  const whole = await withIssuedKeys(config, store);
  const all = presentKeyFirst(whole.auth?.keys.filter(({ caller }) => caller === given.caller) ?? []);
  const key = all.find((each) => keyIdOfEntry(each) === (given.key ?? keyIdOfEntry(each)));
  if (given.key && !key) throw new OperationError(400, `"${given.caller}" has no such key; it may be revoked`, "key");
  const named = key
    ? { id: key.caller, groups: key.groups, claims: key.claims, key: given.key }
    : callerNamed(whole, given.caller);
  if (typeof named === "string") throw new OperationError(400, named, "caller");
  const lastGroups = "issuer" in named && !given.groups?.length ? await lastGroupsOf(context, store, named) : undefined;
  const groups = [...new Set([...named.groups, ...(lastGroups ?? given.groups ?? [])])];
  const caller: Caller = { ...named, groups, claims: { ...named.claims, ...given.claims } };
  const expired = all.filter(isExpired).map((each) => {
    const problem = `The key ${keyIdOfEntry(each)} expired at ${each.expiresAt}, so a request with it gets HTTP 401.`;
    return { each, problem };
  });
  return {
    requester: { caller, route, headers: new Headers() },
    name,
    args: argumentsOf(given.arguments, config.limits.jsonDepth),
    hasLastGroups: lastGroups !== undefined,
    keyProblem: expired.find(({ each }) => each === key)?.problem,
    otherKeyProblems: expired.filter(({ each }) => each !== key).map(({ problem }) => problem),
  };
}

/** Apart from the operation, since a command that has no server brings a context of its own. */
export async function explainWith(context: GatewayContext, store: Store, given: Given): Promise<Explanation> {
  const { config } = context;
  const { requester, name, args, hasLastGroups, keyProblem, otherKeyProblems } = await describedCall(
    context,
    store,
    given,
  );
  const { caller } = requester;
  const explanation = await explain(context, requester, name, args);
  if (keyProblem) Object.assign(explanation, { allowed: false, outcome: "sign_in", reason: keyProblem });
  explanation.notes.push(...otherKeyProblems);
  if (caller.issuer) {
    const source = hasLastGroups ? "the groups of its latest call, and the claims" : "only the groups and claims";
    explanation.notes.push(
      `This caller's groups and claims come from its token. This answer uses ${source} that you gave.`,
    );
  }
  if (caller.id === ANONYMOUS.id && config.auth && !config.auth.anonymous)
    explanation.notes.push(
      "A client without a credential gets HTTP 401 before any of this, since auth.anonymous is off. Name a caller.",
    );
  for (const suspension of await readSuspensions(store))
    if (suspension.caller === caller.id && (suspension.key || suspension.session))
      explanation.notes.push(describeSuspension(suspension));
  return explanation;
}

export const explainCall = operation({
  summary: "Say what would become of a tool call, without running it",
  method: "POST",
  path: "explain",
  input,
  output,
  changes: false,
  async run(given, { server, store }) {
    if (!server) throw new Error("Explaining a call needs the upstreams' lists.");
    return explainWith(server.gateway.context, store, given);
  },
});
