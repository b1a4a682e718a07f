import type { Visibility } from "../access/toolset.ts";
import type { Requester, UpstreamView } from "../catalog/catalog.ts";
import type { ListName } from "../catalog/inventory.ts";
import type { Entry, EntryKind, Listing, ResourceList } from "../catalog/listing.ts";
import type { JsonObject } from "../protocol/json.ts";
import { listResult } from "../protocol/list-result.ts";
import { Code, errorReply, type Reply } from "../protocol/messages.ts";
import type { Result } from "../protocol/result.ts";
import { FairMap } from "../runtime/fair-map.ts";
import { memory } from "../runtime/memory.ts";
import { eachYielding } from "../runtime/yielding.ts";
import { builtInTools } from "./builtin/table.ts";
import { isServedOn } from "./builtin/tool.ts";
import type { CallState } from "./call.ts";
import { CallError } from "./call-error.ts";
import { awaitingConnection } from "./connect.ts";
import type { Context } from "./context.ts";
import { instructionsOf } from "./instructions.ts";
import { refuseSuspended } from "./phases/permit.ts";
import { reachesOf } from "./phases/resolve.ts";
import { visibilityOn } from "./routes.ts";

/** A reload or a change of rules must reach clients that do not listen, so no list is fresh for longer. */
const MAX_TTL_MS = 60_000;
// Each is shared by all callers who see the same.
/** @limit Lists as they are sent to clients, as a share of the memory for messages | The oldest of the caller who holds most is written again when it is needed */
const CACHE_SHARE = 1 / 8;
/** The bytes, which it may be the last to hold, and a second form for legacy clients. */
const BYTES_PER_BYTE = 2;

interface SerializedLists {
  /** The catalog's, when the lists in `done` were written. */
  generation: number;
  done: FairMap<string, Result>;
  writing: Map<string, Promise<Result>>;
}

const serialized = new WeakMap<Context, SerializedLists>();

interface Listed {
  entry: Entry;
  listing: Listing;
}

export function viewsFor(context: Context, requester: Requester): Promise<UpstreamView[]> {
  return context.catalog.views(requester, reachesOf(context, requester));
}

export function cacheHints({ authenticator }: Context, views: UpstreamView[]): JsonObject {
  const dependsOnCaller = ({ cache, listing }: UpstreamView): boolean =>
    cache.upstream.credentials.canBePersonal ||
    listing?.inventory !== cache.shared ||
    listing?.inventory.private === true;
  return {
    ttlMs: Math.min(MAX_TTL_MS, ...views.map(({ listing }) => listing?.inventory.ttlMs ?? 0)),
    cacheScope: authenticator.enabled || views.some(dependsOnCaller) ? "private" : "public",
  };
}

async function shownEntries(
  context: Context,
  requester: Requester,
  views: UpstreamView[],
  kind: EntryKind,
): Promise<Listed[]> {
  const isMerged = context.catalog.upstreamOf(requester) === undefined;
  const visibility = visibilityOn(context, requester);
  const builtIn = kind === "tools" ? builtInTools(context.config) : [];
  const isServed = isMerged ? isServedOn(context.catalog, kind, builtIn) : ({ held }: Entry) => !held;
  // Callers' own lists can have one name twice.
  const shown = new Map<string, Listed>();
  for (const { listing } of views) {
    if (!listing) continue;
    await eachYielding(isMerged ? listing.ordered(kind) : listing.unprefixed(kind), (entry) => {
      if (isServed(entry) && visibility.shows(requester.caller, entry.id))
        shown.getOrInsert(isMerged ? entry.exposed : entry.name, { entry, listing });
    });
  }
  return [...shown.values()];
}

function definitionsOf({ catalog }: Context, requester: Requester, entries: Listed[]): JsonObject[] {
  const isMerged = catalog.upstreamOf(requester) === undefined;
  return entries.map(({ entry, listing }) => (isMerged ? listing.merged(entry) : entry.definition));
}

/** Every upstream tool that a requester may use on its route, under its name there, whether listed or behind a search. */
export async function usableTools(context: Context, requester: Requester): Promise<{ name: string; entry: Entry }[]> {
  const isMerged = context.catalog.upstreamOf(requester) === undefined;
  const shown = await shownEntries(context, requester, await viewsFor(context, requester), "tools");
  return shown.map(({ entry }) => ({ name: isMerged ? entry.exposed : entry.name, entry }));
}

/** The tools in a requester's list and, if that is the short one, those that only a search finds. */
export async function toolsFor(
  context: Context,
  requester: Requester,
  views: UpstreamView[],
): Promise<{ listed: JsonObject[]; searchable?(): JsonObject[] }> {
  const { config } = context;
  const shown = await shownEntries(context, requester, views, "tools");
  const awaitsConnection = awaitingConnection(requester, views).length > 0;
  const isShort =
    context.catalog.upstreamOf(requester) === undefined &&
    config.toolSearch !== undefined &&
    shown.length > config.toolSearch.above;
  const cutsInstructions = instructionsOf(context, requester, views).isCut;
  const builtIn = builtInTools(config, requester.route).flatMap(({ definition, isListed }) =>
    isListed?.({ config, isShort, awaitsConnection, cutsInstructions, shown }) === false ? [] : definition,
  );
  const withBuiltIn = (entries: Listed[]): JsonObject[] => [
    ...definitionsOf(context, requester, entries).filter(({ name }) => !builtIn.some((ours) => ours.name === name)),
    ...builtIn,
  ];
  if (!isShort) return { listed: withBuiltIn(shown) };
  const { kept = [], behind = [] } = Object.groupBy(shown, ({ entry }) => (entry.alwaysList ? "kept" : "behind"));
  return {
    listed: withBuiltIn(kept),
    searchable: () => definitionsOf(context, requester, behind),
  };
}

async function resourceItems(
  visibility: Visibility,
  { caller }: Requester,
  { cache: { name }, listing, uris }: UpstreamView,
  list: ResourceList,
): Promise<JsonObject[]> {
  const isShown = (uri: string): boolean =>
    list === "resources"
      ? visibility.shows(caller, `${name}/resource:${uri}`) && listing?.skills.lockOn(uri) !== "held"
      : visibility.showsTemplate(caller, name, uri);
  const items: JsonObject[] = [];
  await eachYielding(listing?.resources(list, uris !== undefined) ?? [], ({ uri, item }) => {
    if (isShown(uri)) items.push(item);
  });
  return items;
}

async function itemsOf(
  context: Context,
  requester: Requester,
  views: UpstreamView[],
  name: ListName,
): Promise<JsonObject[]> {
  if (name === "tools") return (await toolsFor(context, requester, views)).listed;
  if (name === "prompts") return definitionsOf(context, requester, await shownEntries(context, requester, views, name));
  const visibility = visibilityOn(context, requester);
  return (await Promise.all(views.map((view) => resourceItems(visibility, requester, view, name)))).flat();
}

/** Requests for a list that is being written wait for that. It counts as the list of the caller who asked first. */
function serializedList(
  context: Context,
  caller: string,
  key: string,
  write: () => Promise<Result>,
): Result | Promise<Result> {
  const { generation } = context.catalog;
  const lists = serialized.getOrInsertComputed(context, () => ({
    generation,
    done: new FairMap(() => Number.POSITIVE_INFINITY, CACHE_SHARE, memory.caches),
    writing: new Map(),
  }));
  const { done, writing } = lists;
  // Nobody will ask again for a list of an upstream that has changed, and the others are quickly put together.
  if (lists.generation !== generation) done.clear();
  lists.generation = generation;
  return (
    done.get(key) ??
    writing.getOrInsertComputed(key, () =>
      write()
        .then((result) => {
          done.set(key, result, caller, result.byteLength * BYTES_PER_BYTE + key.length);
          return result;
        })
        .finally(() => writing.delete(key)),
    )
  );
}

/** A list, from memory and on one page, since some clients read only the first. */
export async function list({ context, call }: CallState, name: ListName): Promise<Reply> {
  if (call.params.cursor) throw CallError.invalid("Unknown cursor: every list is one page.");
  // The names of resources are data, which a suspended caller must not read.
  if (name === "resources" || name === "resourceTemplates") refuseSuspended(context, call);
  await context.catalog.refreshExpired(call, reachesOf(context, call));
  const views = await viewsFor(context, call);
  const [only] = views;
  const unconnected = awaitingConnection(call, views).map(({ cache }) => cache.name);
  if (context.catalog.upstreamOf(call) !== undefined && only && unconnected.length === 0) {
    if (!only.listing) throw CallError.fromUpstream(only.cache.name, only.cache.errorFor(only.owner));
    if (!only.listing.inventory.capabilities[name === "resourceTemplates" ? "resources" : name]) {
      return errorReply(Code.methodNotFound, "Method not found");
    }
  }
  const serials = views.map(({ listing }) => listing?.serial).join();
  const key = JSON.stringify([name, call.route, context.policy.viewKey(call.caller), serials, unconnected]);
  const write = async (): Promise<Result> =>
    listResult(name, await itemsOf(context, call, views, name), {
      resultType: "complete",
      ...cacheHints(context, views),
    });
  return { result: await serializedList(context, call.caller.id, key, write) };
}
