import type { NameMatch, Requester, UpstreamView } from "../../catalog/catalog.ts";
import { type EntryKind, idOf } from "../../catalog/listing.ts";
import { isObject, type JsonObject } from "../../protocol/json.ts";
import { quoted } from "../../protocol/messages.ts";
import type { CallState, ResolvedState, Target } from "../call.ts";
import { CallError } from "../call-error.ts";
import type { Context } from "../context.ts";
import { withFixedArguments } from "../fixed-arguments.ts";
import { withDeclaredArguments } from "../rest-arguments.ts";
import { requireInToolset, visibilityOn } from "../routes.ts";

/** Checks the shape of the request, finds what it is for, and adds the arguments that the config fixes. */
export async function resolve<S extends CallState>(state: S): Promise<ResolvedState<S>> {
  const { context, call, span } = state;
  const { method, params } = call;
  validate(params);
  const target = await (method === "resources/read"
    ? resolveUri(context, call, params.uri)
    : resolveName(context, call, method === "tools/call" ? "tools" : "prompts", params.name));
  const { kind, entry, asked } = target;
  if (call.isFromModel && entry?.isAppOnly) throw CallError.unknown(kind, asked);
  // Without an entry the name is only the caller's word.
  if (entry || kind === "resource") span?.describe({ kind, name: asked, caller: call.caller.id });
  state.target = target;
  const resolved = state as ResolvedState<S>;
  if (entry && target.view.config.openapi !== undefined)
    resolved.call = withDeclaredArguments(resolved, entry.definition);
  if (entry?.fixed) resolved.call = withFixedArguments(resolved, entry.fixed);
  return resolved;
}

function validate(params: JsonObject): void {
  refuseLookalikes(params);
  if (params.arguments !== undefined && params.arguments !== null && !isObject(params.arguments)) {
    throw CallError.invalid("params.arguments must be an object.");
  }
  const { inputResponses } = params;
  if (inputResponses !== undefined && !(isObject(inputResponses) && Object.values(inputResponses).every(isObject))) {
    throw CallError.invalid("params.inputResponses must be an object of objects.");
  }
}

const CHECKED = new Set([
  "name",
  "uri",
  "arguments",
  "inputResponses",
  "requestState",
  "ref",
  "type",
  "argument",
  "context",
  "value",
  "_meta",
]);
const FOLDED = new Set([...CHECKED].map((key) => key.toUpperCase()));

/** Some JSON decoders ignore case, and would read "Name" in place of the "name" that the rules checked. */
export function refuseLookalikes(part: JsonObject): void {
  for (const key in part) {
    if (!CHECKED.has(key) && FOLDED.has(key.toUpperCase())) {
      throw CallError.invalid(`The key ${quoted(key)} differs only in case from one of the protocol's own.`);
    }
  }
}

export function reachesOf(context: Context, requester: Requester): (upstream: string) => boolean {
  const visibility = visibilityOn(context, requester);
  return (upstream) => visibility.reaches(requester.caller, upstream);
}

/** To this caller, a hidden name is an unknown one. Only one without a prefix is likely to be another upstream's too. */
function isUnknown(context: Context, requester: Requester, match: NameMatch | undefined): boolean {
  if (!match) return true;
  const { config, entry } = match;
  return !config.prefix && entry !== undefined && !visibilityOn(context, requester).shows(requester.caller, entry.id);
}

/** An MCP App's page calls its server's tools by the names that the server gave them. */
async function byOriginalName(context: Context, requester: Requester, name: string): Promise<NameMatch | undefined> {
  const all = await context.catalog.findOriginal(requester, name, reachesOf(context, requester));
  const visibility = visibilityOn(context, requester);
  const visible = all.filter(({ entry }) => visibility.shows(requester.caller, entry.id));
  // A team's server can list any name, and must get no call that was meant for another.
  const own = visible.filter(({ config }) => config.teamFile === undefined);
  const shown = own.length > 0 || name.includes("__") ? own : visible;
  if (shown.length <= 1) return shown[0];
  const choices = shown.map(({ entry }) => quoted(entry.exposed)).join(", ");
  throw CallError.invalid(
    `Several servers have a tool named ${quoted(name)}. Use one of ${choices}, or connect to /mcp/<upstream>.`,
  );
}

/** At once for a name that is in the requester's lists. */
export function resolveName(
  context: Context,
  requester: Requester,
  list: EntryKind,
  asked: unknown,
): Target | Promise<Target> {
  if (typeof asked !== "string") throw CallError.invalid("params.name must be a string.");
  const found = context.catalog.find(requester, list, asked);
  if (found && !isUnknown(context, requester, found)) return targetOf(context, requester, list, asked, found);
  return resolveUnknownName(context, requester, list, asked, found);
}

async function resolveUnknownName(
  context: Context,
  requester: Requester,
  list: EntryKind,
  asked: string,
  hidden: NameMatch | undefined,
): Promise<Target> {
  const { catalog } = context;
  let match = hidden ?? (await catalog.findOrWait(requester, list, asked, reachesOf(context, requester)));
  if (list === "tools" && catalog.upstreamOf(requester) === undefined && isUnknown(context, requester, match))
    match = (await byOriginalName(context, requester, asked)) ?? match;
  return targetOf(context, requester, list, asked, match);
}

function targetOf(context: Context, requester: Requester, list: EntryKind, asked: string, match?: NameMatch): Target {
  const kind = list === "tools" ? "tool" : "prompt";
  if (!match) throw CallError.unknown(kind, asked);
  const { entry, name, cache } = match;
  const target: Target = { kind, id: entry?.id ?? idOf(cache.name, list, name), asked, name, view: match, entry };
  requireInToolset(context, requester, target);
  return target;
}

export async function resolveUri(context: Context, requester: Requester, uri: unknown): Promise<Target> {
  if (typeof uri !== "string") throw CallError.invalid("The resource's uri must be a string.");
  const all = await context.catalog.locate(requester, uri, reachesOf(context, requester));
  const isShown = ({ cache }: UpstreamView): boolean =>
    context.catalog.toolsetOf(requester.route)?.hasResource(cache.name, uri) !== false &&
    context.policy.judge(requester.caller, `${cache.name}/resource:${uri}`, undefined, () => []).verdict !== "hidden";
  const [match, ...others] = all.length > 1 ? all.filter(isShown) : all;
  if (!match) throw CallError.unknown("resource", uri);
  if (others.length > 0) {
    const choices = [match, ...others].map(({ uris }) => quoted(uris?.add(uri) ?? uri));
    throw CallError.invalid(`Several servers have ${quoted(uri)}. Use one of ${choices.join(", ")}.`);
  }
  // A caller who used the original URI gets originals back.
  const view = { ...match, uris: match.uri === uri ? undefined : match.uris?.asIn(uri) };
  return { kind: "resource", id: `${match.cache.name}/resource:${match.uri}`, asked: uri, name: match.uri, view };
}
