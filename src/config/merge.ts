import { resolve } from "node:path";
import { z } from "zod";
import type { Dialect } from "./clients/dialect.ts";
import { fromClientEntry, prepareClientEntry } from "./clients/entry.ts";
import { describeUnknownFile, takeClientServers } from "./clients/readers.ts";
import { decode } from "./decode.ts";
import { readRoot } from "./parse/file.ts";
import { formatLocation } from "./problem.ts";
import type { Report } from "./report.ts";
import { configSchema } from "./schema.ts";
import { IS_ITSELF, startsItself } from "./self-reference.ts";
import { closest, didYouMean } from "./suggest.ts";
import { expandHome, relativeTo } from "./text-file.ts";
import { entriesOf, get, isEmpty, itemsOf, type MapNode, mapAt, type Node, take } from "./tree.ts";

const NATIVE_KEYS = Object.keys(configSchema.shape);
const CLIENT_ROOTS = ["mcpServers", "servers", "mcp.servers", "context_servers"];

export interface MergedConfig {
  /** The config as one native tree, whose `upstreams` are the enabled ones of every file. */
  root: MapNode;
  /** The name of each upstream, the disabled ones too. */
  names: string[];
  /** False when a file or a list of servers could not be read, so that upstreams may be missing. */
  complete: boolean;
  /** The absolute path of each included file. */
  included: string[];
  /** It is a client's file, with no top-level key of ours. */
  isClientsOwn: boolean;
}

interface Server {
  /** Its name in its file. */
  written: string;
  entry: Node;
  /** Absent for a native upstream. */
  dialect?: Dialect;
  /** What a native file, read earlier, adds to it. */
  additions?: MapNode;
}

interface MergeState extends Pick<MergedConfig, "complete"> {
  servers: Map<string, Server>;
  visited: Set<string>;
  report: Report;
}

/** Reads a flag and removes it, so that a mistake in it is reported once. */
function takeFlag(entry: MapNode, key: string, report: Report): unknown {
  const node = take(entry, key);
  return node && !isEmpty(node) ? decode(z.boolean(), node, report) : undefined;
}

/** `transport` chooses among those of a url, but `stdio` beside a command is no mistake. */
function dropStdioHint({ entries }: MapNode): void {
  for (const key of entries.has("command") ? ["transport", "type"] : []) {
    const node = entries.get(key);
    if (node?.kind === "scalar" && node.value === "stdio") entries.delete(key);
  }
}

function nameError(name: string): string | undefined {
  if (name === "switchyard") return "this name is reserved for the built-in tools; rename the upstream, or disable it";
  if (/[/*]/.test(name)) return "a name cannot hold / or *, which patterns use; write - instead";
  return /^[.\s]*$|\p{Cc}/u.test(name) ? "a name needs a letter or digit, and no control characters" : undefined;
}

/** The entry, if it is a native one that names no server and so can only add to an included one. */
function asAdditions({ entry, dialect, additions }: Server): MapNode | undefined {
  return entry.kind === "map" &&
    !dialect &&
    !additions &&
    !["url", "urls", "command", "openapi"].some((key) => get(entry, key))
    ? entry
    : undefined;
}

function addServers(list: Node | undefined, dialect: Dialect | undefined, state: MergeState): void {
  const { servers, report } = state;
  if (list === undefined || isEmpty(list)) return;
  if (list.kind !== "map") {
    state.complete = false;
    report.error(list.location, "expected a map from names to servers, such as { crm: { url: ... } }");
    return;
  }
  for (const [written, entry] of list.entries) {
    const name = dialect ? written.replace(/[/*]/g, "-") : written;
    const first = servers.get(name);
    const additions = first && asAdditions(first);
    if (first && !additions) {
      const fix = "rename one, or leave out url and command to add settings to an included server";
      const other = formatLocation(first.entry.location);
      report.error(entry.location, `the name "${name}" is given twice, here and at ${other}; ${fix}`);
    } else servers.set(name, { written, entry, dialect, additions });
  }
}

/** Maps are merged key by key, and exclusions add up. Any other value is replaced. */
function withAdditions(base: Node | undefined, added: Node, key = ""): Node {
  if (base && isEmpty(added)) return base;
  if (key === "excludeTools" && added.kind === "list") return { ...added, items: [...itemsOf(base), ...added.items] };
  if (base?.kind !== "map" || added.kind !== "map") return added;
  for (const [name, node] of added.entries) base.entries.set(name, withAdditions(get(base, name), node, name));
  return base;
}

/** A server as a native upstream. Undefined if it is disabled or left out. */
function upstreamOf(name: string, { written, entry, dialect, additions }: Server, report: Report): Node | undefined {
  if (dialect?.excludes?.(written) || (additions && takeFlag(additions, "disabled", report) === true)) return undefined;
  if (entry.kind === "map") {
    if (takeFlag(entry, "disabled", report) === true) return undefined;
    if (dialect && takeFlag(entry, "enabled", report) === false) return undefined;
    if (dialect && !prepareClientEntry(entry, report)) return undefined;
  }
  if (dialect && name === "switchyard") return report.leaveOut(entry.location, `by its name, ${IS_ITSELF}`);
  if (name !== written) report.warn(entry.location, `served as "${name}", since a name cannot hold / or *`);
  const error = nameError(name);
  if (error) report.error(entry.location, error);
  if (entry.kind !== "map") return entry;
  if (!dialect) dropStdioHint(entry);
  const upstream = dialect ? fromClientEntry(written, entry, dialect, report) : entry;
  return additions ? withAdditions(upstream, additions) : upstream;
}

/** True for a file that gave no servers, and has no key of ours either, not even a misspelt one. */
function isUnknownFile(root: MapNode): boolean {
  const keys = [...root.entries.keys()].filter((key) => key !== "$schema" && !key.startsWith("x-"));
  return keys.length > 0 && !keys.some((key) => closest(key, [...NATIVE_KEYS, ...CLIENT_ROOTS]));
}

/** Clients accept a key that is given twice, so that is no mistake in what only they read. */
function withdrawErrors(node: Node, report: Report): void {
  if (report.errors.length === 0) return;
  report.withdraw(node.location);
  for (const child of [...itemsOf(node), ...entriesOf(node).map(([, value]) => value)]) withdrawErrors(child, report);
}

/** Removes a client's other settings from a file's root, with a warning for each. */
function ignoreKey(root: MapNode, key: string, why: string, report: Report): void {
  const node = take(root, key);
  const ignored = key === "mcp" ? entriesOf(node).map(([, child]) => child) : [node];
  for (const one of ignored) {
    if (!one) continue;
    report.warn(one.location, `ignored: ${why}`);
    withdrawErrors(one, report);
  }
}

async function include(item: Node, state: MergeState): Promise<void> {
  const { visited, report } = state;
  const path = item.kind === "scalar" && decode(z.string().min(1), item, report);
  if (path === false) report.error(item.location, "expected the path of a file");
  const file = typeof path === "string" ? relativeTo(item.location, expandHome(path, report)) : undefined;
  if (file !== undefined && visited.has(resolve(file))) {
    report.error(item.location, `${file} is already part of this config; include each file once`);
    return;
  }
  const root = file === undefined ? undefined : await readRoot(file, item.location, report);
  if (root === undefined) {
    state.complete = false;
    return;
  }
  if ((await mergeFile(root, state)) === "unknown") return report.warn(root.location, describeUnknownFile(root));
  root.entries.delete("$schema");
  for (const key of root.entries.keys()) ignoreKey(root, key, "an included file gives only its servers", report);
}

/** Takes the servers and includes out of a file's root. Returns whose file it is. */
async function mergeFile(root: MapNode, state: MergeState): Promise<"client" | "native" | "unknown"> {
  const { visited, report } = state;
  visited.add(resolve(root.location.file));
  const dialects = await takeClientServers(root, report);
  if (dialects.length === 0 && isUnknownFile(root)) return "unknown";
  addServers(take(root, "upstreams"), undefined, state);
  for (const dialect of dialects) addServers(dialect.servers, dialect, state);
  const includes = take(root, "include");
  if (includes?.kind === "list") {
    for (const item of includes.items) await include(item, state);
  } else if (includes && !isEmpty(includes)) {
    state.complete = false;
    report.error(includes.location, "expected a list of files; put it in [ ]");
  }
  return dialects.length > 0 ? "client" : "native";
}

/**
 * Reads a config and all that it includes, in any supported format, into one native tree.
 * Without `withUpstreams`, its servers and includes are left out unread.
 */
export async function mergeFiles(
  file: string,
  report: Report,
  withUpstreams: boolean,
  unread?: readonly string[],
): Promise<MergedConfig | undefined> {
  const root = await readRoot(file, { file, line: 1, column: 1, path: "" }, report, unread);
  if (root === undefined) return undefined;
  const upstreams = mapAt(get(root, "upstreams")?.location ?? { ...root.location, path: "upstreams" });
  const state: MergeState = { servers: new Map(), complete: true, visited: new Set(), report };
  if (!withUpstreams && get(root, "include"))
    root.entries.set("include", { kind: "list", location: root.location, items: [] });
  const kind = await mergeFile(root, state);
  if (kind === "unknown") return report.error(root.location, describeUnknownFile(root));
  for (const [key, node] of root.entries) {
    // Keys that start with x- hold YAML anchors, as in Compose files.
    if (key.startsWith("x-")) root.entries.delete(key);
    else if (kind === "client" && !NATIVE_KEYS.includes(key)) {
      ignoreKey(root, key, `not a Switchyard key${didYouMean(key, NATIVE_KEYS)}`, report);
    } else if (closest(key, CLIENT_ROOTS)) {
      report.error(node.location, `unknown key${didYouMean(key, CLIENT_ROOTS)}`);
      root.entries.delete(key);
      state.complete = false;
    }
  }
  for (const [name, server] of withUpstreams ? state.servers : []) {
    const upstream = upstreamOf(name, server, report);
    if (upstream && startsItself(upstream, file, report)) report.leaveOut(upstream.location, IS_ITSELF);
    else if (upstream) upstreams.entries.set(name, upstream);
  }
  const isClientsOwn = kind === "client" && root.entries.keys().every((key) => key === "$schema");
  root.entries.set("upstreams", upstreams);
  return {
    root,
    isClientsOwn,
    names: [...state.servers.keys()],
    complete: state.complete,
    included: [...state.visited].slice(1),
  };
}
