import type { Source, Viewer } from "../catalog/catalog.ts";
import type { ListName } from "../catalog/inventory.ts";
import type { Entry, EntryKind, Listing } from "../catalog/listing.ts";
import { BoundedMap } from "../protocol/bounded-map.ts";
import type { JsonObject } from "../protocol/json.ts";
import { Code, errorReply, type Reply } from "../protocol/messages.ts";
import { Result } from "../protocol/result.ts";
import { BUDGET_TOOL, CALL_TOOL, SEARCH_TOOL } from "./builtin/definitions.ts";
import type { Call } from "./call.ts";
import type { Context } from "./context.ts";
import { Stop } from "./stop.ts";
import { reachesOf } from "./target.ts";

/** A reload or a change of rules must reach clients that do not listen, so no list is fresh for longer. */
const MAX_TTL_MS = 60_000;
/** Serialized lists, each shared by all callers who see the same. */
const MAX_CACHED = 32;

const caches = new WeakMap<Context, BoundedMap<string, Result>>();

export interface Listed {
  entry: Entry;
  listing: Listing;
}

export function sourcesFor(context: Context, viewer: Viewer): Promise<Source[]> {
  return context.catalog.sources(viewer, reachesOf(context, viewer));
}

export function cacheHints({ authenticator }: Context, sources: Source[]): JsonObject {
  const dependsOnCaller = ({ shelf, listing }: Source): boolean =>
    shelf.upstream.credentials.canBePersonal ||
    listing?.inventory !== shelf.shared ||
    listing?.inventory.private === true;
  return {
    ttlMs: Math.min(MAX_TTL_MS, ...sources.map(({ listing }) => listing?.inventory.ttlMs ?? 0)),
    cacheScope: authenticator.enabled || sources.some(dependsOnCaller) ? "private" : "public",
  };
}

const byText = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

/** What the route serves, before access rules. Namespaced items are sorted; others keep the upstream's order. */
export function entriesOf(
  { catalog, config }: Context,
  { route }: Viewer,
  sources: Source[],
  kind: EntryKind,
): Listed[] {
  // An upstream without a prefix, such as another Switchyard, may have a tool with the name of one of ours.
  const ours = [
    ...(config.budgets.length > 0 ? [BUDGET_TOOL] : []),
    ...(config.toolSearch ? [SEARCH_TOOL, CALL_TOOL] : []),
  ];
  const taken = new Set(kind === "tools" ? ours.map(({ name }) => name) : []);
  return sources.flatMap(({ listing, uris }) => {
    if (!listing) return [];
    const isServed = ({ exposed, upstream }: Entry): boolean =>
      (catalog.ownerOfName(kind, exposed) ?? upstream) === upstream &&
      !taken.has(exposed) &&
      Boolean(taken.add(exposed));
    const entries =
      route === undefined
        ? [...listing.exposed[kind].values()].filter(isServed)
        : [...new Set(listing.original[kind].values())];
    if (uris) entries.sort((a, b) => byText(a.exposed, b.exposed));
    return entries.filter(({ held }) => !held).map((entry) => ({ entry, listing }));
  });
}

function shownEntries(context: Context, viewer: Viewer, sources: Source[], kind: EntryKind): Listed[] {
  return entriesOf(context, viewer, sources, kind).filter(({ entry }) => context.policy.shows(viewer.caller, entry.id));
}

function definitionsOf({ route }: Viewer, entries: Listed[]): JsonObject[] {
  return entries.map(({ entry, listing }) => (route === undefined ? listing.merged(entry) : entry.definition));
}

/** The tools in a viewer's list and, if that is the short one, those that only a search finds. */
export function toolsFor(
  context: Context,
  viewer: Viewer,
  sources: Source[],
): { listed: JsonObject[]; searchable?(): JsonObject[] } {
  const { budgets, toolSearch } = context.config;
  const shown = shownEntries(context, viewer, sources, "tools");
  if (viewer.route !== undefined) return { listed: definitionsOf(viewer, shown) };
  const own = budgets.length > 0 ? [BUDGET_TOOL] : [];
  if (!toolSearch || shown.length <= toolSearch.above) return { listed: [...definitionsOf(viewer, shown), ...own] };
  const { kept = [], behind = [] } = Object.groupBy(shown, ({ entry }) => (entry.alwaysList ? "kept" : "behind"));
  return {
    listed: [...definitionsOf(viewer, kept), SEARCH_TOOL, CALL_TOOL, ...own],
    searchable: () => definitionsOf(viewer, behind),
  };
}

function resourceItems(
  { policy }: Context,
  { caller }: Viewer,
  sources: Source[],
  list: "resources" | "resourceTemplates",
): JsonObject[] {
  const key = list === "resources" ? "uri" : "uriTemplate";
  return sources.flatMap(({ shelf: { name }, listing, uris }) => {
    const isShown = (uri: string): boolean =>
      key === "uri" ? policy.shows(caller, `${name}/resource:${uri}`) : policy.showsTemplate(caller, name, uri);
    const items = listing?.inventory[list].filter((item) => isShown(String(item[key]))) ?? [];
    if (!uris) return items;
    return items
      .map((item) => ({ ...item, [key]: uris.add(String(item[key])) }))
      .sort((a, b) => byText(String(a[key]), String(b[key])));
  });
}

function itemsOf(context: Context, viewer: Viewer, sources: Source[], name: ListName): JsonObject[] {
  if (name === "tools") return toolsFor(context, viewer, sources).listed;
  if (name === "prompts") return definitionsOf(viewer, shownEntries(context, viewer, sources, name));
  return resourceItems(context, viewer, sources, name);
}

/** A list, from memory and on one page, since some clients read only the first. */
export async function list(context: Context, call: Call, name: ListName): Promise<Reply> {
  if (call.params.cursor) throw Stop.invalid("Unknown cursor: every list is one page.");
  const sources = await sourcesFor(context, call);
  const [only] = sources;
  if (call.route !== undefined && only) {
    if (!only.listing) throw Stop.failed(only.shelf.name, only.shelf.errorFor(only.owner));
    if (!only.listing.inventory.capabilities[name === "resourceTemplates" ? "resources" : name]) {
      return errorReply(Code.methodNotFound, "Method not found");
    }
  }
  const cache = caches.getOrInsertComputed(context, () => new BoundedMap(MAX_CACHED));
  const serials = sources.map(({ listing }) => listing?.serial).join();
  const key = JSON.stringify([name, call.route, context.policy.viewKey(call.caller), serials]);
  let result = cache.get(key);
  if (!result) {
    const items = itemsOf(context, call, sources, name);
    result = Result.of({ resultType: "complete", [name]: items, ...cacheHints(context, sources) });
    cache.set(key, result);
  }
  return { result };
}
