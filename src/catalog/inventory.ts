import { LRUCache } from "lru-cache";
import type { Limits } from "../config/schema.ts";
import { repairCapabilities, UI_CAPABILITY } from "../protocol/capabilities.ts";
import { digest, isObject, type JsonObject, mapValues, objectOf, parseExact } from "../protocol/json.ts";
import { elementsOf } from "../protocol/json-spans.ts";
import { Code, Meta, quoted, type Reply } from "../protocol/messages.ts";
import type { Result } from "../protocol/result.ts";
import { skillsCapability } from "../protocol/skills.ts";
import { TASKS_BY_TOOL } from "../protocol/tasks.ts";
import { Cancellation } from "../runtime/cancellation.ts";
import { LISTS_SHARE, memory } from "../runtime/memory.ts";
import { piecesOf } from "../runtime/payload.ts";
import { within } from "../runtime/waiting.ts";
import { eachYielding } from "../runtime/yielding.ts";
import { log } from "../telemetry/log.ts";
import { scrubWith } from "../telemetry/redact.ts";
import type { Owner, Upstream } from "../upstream/upstream.ts";
import { repairPrompt, repairResource, repairServerInfo, repairTool } from "./repair.ts";
import { checkSkill } from "./skill-entry.ts";
import { withoutKeys } from "./without-keys.ts";

const LISTS = {
  tools: { method: "tools/list", capability: "tools", key: "name", repair: repairTool },
  prompts: { method: "prompts/list", capability: "prompts", key: "name", repair: repairPrompt },
  resources: { method: "resources/list", capability: "resources", key: "uri", repair: repairResource },
  resourceTemplates: {
    method: "resources/templates/list",
    capability: "resources",
    key: "uriTemplate",
    repair: repairResource,
  },
  skills: { method: "skills/list", capability: "skills", key: "uri", repair: (item: JsonObject) => checkSkill(item) },
} as const;

type InventoryList = keyof typeof LISTS;
/** The lists of the protocol itself. */
export type ListName = Exclude<InventoryList, "skills">;

export const LIST_NAMES = Object.keys(LISTS) as InventoryList[];

/** What is wrong with one item of a list. */
export interface ListWarning {
  method: string;
  /** Its name or URI, in quotes. */
  item: string;
  message: string;
}

/** All pages of one list. */
interface FetchedList {
  items: JsonObject[];
  /** Equal for lists with the same items. */
  digest: string;
  /** Characters of JSON. */
  size: number;
  warnings: ListWarning[];
  ttlMs?: number;
  private?: boolean;
}

/** All that an upstream lists, under its own names. */
export interface Inventory extends Record<InventoryList, JsonObject[]> {
  capabilities: JsonObject;
  /** Only the tools that say so run as tasks. */
  hasTasksByTool?: boolean;
  instructions?: string;
  serverInfo?: JsonObject;
  lists: Record<InventoryList, FetchedList>;
  /** Equal for equal inventories. */
  digest: string;
  /** An estimate of the memory that it takes. */
  bytes: number;
  warnings: ListWarning[];
  /** The shortest lifetime that the upstream gave a list, if it gave any. */
  ttlMs?: number;
  private: boolean;
}

/** @limit Pages in a row of one list that bring no new item | The list ends there */
const MAX_EMPTY_PAGES = 10;
/** @limit Bytes of memory that a character of an upstream's lists counts as; all lists get a third of the memory for messages | The upstream keeps its last good list */
const BYTES_PER_CHARACTER = 3;
/** @limit Warnings about the items of one list | Further ones are not logged */
const MAX_WARNINGS = 100;
/** @limit How long an upstream's tools wait for its prompts and resources to be listed | The tools are served without them until they come */
const SLOW_LIST_WAIT_MS = 1500;
/** Servers show some tools only to clients that can answer their questions, or show their apps. */
const CAPABILITIES = { sampling: {}, elicitation: { form: {}, url: {} }, ...UI_CAPABILITY };

export const EMPTY_LIST: FetchedList = { items: [], digest: digest(""), size: 0, warnings: [] };

/** Whether the upstream declares skills, and their list has failed or has yet to come. */
export const lacksSkills = ({ capabilities, lists }: Inventory): boolean =>
  skillsCapability(capabilities) !== undefined && lists.skills === EMPTY_LIST;

async function request(upstream: Upstream, owner: Owner, method: string, params: JsonObject): Promise<Reply> {
  const client = { capabilities: upstream.config.roots ? { ...CAPABILITIES, roots: {} } : CAPABILITIES };
  const reply = await upstream.send({ method, params, owner, client, notify() {}, cancellation: new Cancellation() });
  // A skill's entry must stay true of its files, and is redacted with them.
  if (!reply.error) return owner.keys && method !== LISTS.skills.method ? withoutKeys(reply.result, owner.keys) : reply;
  // The message goes to the log and the status page, and may repeat the token that was sent.
  return {
    error: { ...reply.error, message: scrubWith(reply.error.message, ...upstream.credentials.secretsOf(owner)) },
  };
}

function addItem({ items, warnings }: FetchedList, name: InventoryList, item: JsonObject, secrets: string[]): void {
  const { method, key, repair } = LISTS[name];
  const warn = (message: string): void => {
    const shown = typeof item[key] === "string" ? scrubWith(item[key], ...secrets) : item[key];
    if (warnings.length < MAX_WARNINGS) warnings.push({ method, item: quoted(shown), message });
  };
  try {
    if (typeof item[key] !== "string" || item[key] === "") throw new Error(`it has no ${key}`);
    repair(item, warn);
    items.push(item);
  } catch (cause) {
    warn(`left out of the list: ${(cause as Error).message}`);
  }
}

/**
 * Lists of one page, by that page. A server announces one list's change, and its others come back as they were; and
 * most callers who have a list of their own get the same as the last.
 */
const parsedPages = new LRUCache<string, WeakRef<FetchedList>>({ max: 5000 });

function keyOfPage(
  upstream: string,
  name: string,
  { resultSize, catalogSize, jsonDepth }: Limits,
  page: Result,
): string {
  const hash = new Bun.SHA256().update(JSON.stringify([upstream, name, resultSize, catalogSize, jsonDepth]));
  for (const piece of piecesOf(page.payload)) hash.update(piece);
  return hash.digest("base64");
}

async function fetchList(upstream: Upstream, owner: Owner, name: InventoryList, limits: Limits): Promise<FetchedList> {
  const { method, key } = LISTS[name];
  const seen = new Set<unknown>();
  const cursors = new Set<unknown>();
  const hash = new Bun.SHA256();
  const list: FetchedList = { ...EMPTY_LIST, items: [], warnings: [] };
  let [cursor, emptyPages] = [undefined as unknown, 0];
  let pageKey: string | undefined;
  do {
    cursors.add(cursor);
    const { result, error } = await request(upstream, owner, method, { cursor });
    // An empty cursor is a cursor, but some servers write it for "no more", and refuse to be given it back.
    if (error && (error.code === Code.methodNotFound || cursor === "")) break;
    if (error) throw new Error(`${method} failed with ${quoted(error.message)}`);
    const { ttlMs, cacheScope, nextCursor } = result.outline;
    if (cursor === undefined && nextCursor === undefined) pageKey = keyOfPage(upstream.name, name, limits, result);
    const known = pageKey && parsedPages.get(pageKey)?.deref();
    if (known) return known;
    const page = result.text;
    list.size += page.length;
    if (list.size > limits.resultSize)
      throw new Error(`${method} is larger than ${limits.resultSize} bytes (limits.resultSize)`);
    const room = Math.floor((memory.capacity * LISTS_SHARE) / BYTES_PER_CHARACTER);
    if (list.size > room)
      throw new Error(`${method} is larger than the ${room} bytes that limits.memory allows a list`);
    const before = seen.size;
    const secrets = upstream.credentials.secretsOf(owner);
    await eachYielding(elementsOf(page, name), (text) => {
      const item = parseExact(text, limits.jsonDepth);
      if (!isObject(item) || seen.has(item[key])) return;
      if (seen.add(item[key]).size > limits.catalogSize)
        throw new Error(`${method} has more than ${limits.catalogSize} items (limits.catalogSize)`);
      hash.update(text);
      addItem(list, name, item, secrets);
    });
    if (typeof ttlMs === "number") list.ttlMs = Math.min(list.ttlMs ?? ttlMs, ttlMs);
    list.private ||= cacheScope === "private";
    emptyPages = seen.size > before ? 0 : emptyPages + 1;
    cursor = nextCursor ?? undefined;
  } while (cursor !== undefined && !cursors.has(cursor) && emptyPages < MAX_EMPTY_PAGES);
  list.digest = hash.digest("hex");
  if (pageKey) parsedPages.set(pageKey, new WeakRef(list));
  return list;
}

function inventoryOf(
  capabilities: JsonObject,
  { instructions, _meta }: JsonObject,
  lists: Inventory["lists"],
): Inventory {
  const all = Object.values(lists);
  const ttls = all.flatMap(({ ttlMs }) => ttlMs ?? []);
  const about = {
    capabilities,
    hasTasksByTool: objectOf(_meta)[TASKS_BY_TOOL] === true,
    instructions: typeof instructions === "string" && instructions !== "" ? instructions : undefined,
    serverInfo: repairServerInfo(objectOf(_meta)[Meta.serverInfo]),
    ttlMs: ttls.length > 0 ? Math.max(0, Math.floor(Math.min(...ttls))) : undefined,
    private: all.some((list) => list.private),
  };
  const summary = JSON.stringify([about, all.map((list) => list.digest)]);
  return {
    ...about,
    tools: lists.tools.items,
    prompts: lists.prompts.items,
    resources: lists.resources.items,
    resourceTemplates: lists.resourceTemplates.items,
    skills: lists.skills.items,
    lists,
    digest: digest(summary),
    bytes: BYTES_PER_CHARACTER * all.reduce((sum, list) => sum + list.size, summary.length),
    warnings: all.flatMap((list) => list.warnings),
  };
}

/**
 * Fetches the lists in parallel. Rejects if the tools cannot be fetched; another list that fails keeps what it held
 * before, and one that is slow is published when it comes.
 */
export async function fetchInventory(
  upstream: Upstream,
  owner: Owner,
  limits: Limits,
  previous: Inventory | undefined,
  publish: (inventory: Inventory) => Promise<void>,
): Promise<{ complete: boolean }> {
  const { result, error } = await request(upstream, owner, "server/discover", {});
  if (error) throw new Error(`server/discover failed with ${quoted(error.message)}`);
  const capabilities = repairCapabilities(result.outline.capabilities);
  // A hand-written server may declare nothing and still have tools.
  if (!capabilities.prompts && !capabilities.resources) capabilities.tools ??= {};

  const offered: JsonObject = { ...capabilities, skills: skillsCapability(capabilities) };
  const lists = { ...mapValues(LISTS, () => EMPTY_LIST), ...previous?.lists } as Inventory["lists"];
  const [tools, ...rest] = LIST_NAMES.map(async (name) => {
    lists[name] = offered[LISTS[name].capability] ? await fetchList(upstream, owner, name, limits) : EMPTY_LIST;
  });
  const publishLists = (): Promise<void> => publish(inventoryOf(capabilities, result.outline, { ...lists }));
  const others = Promise.allSettled(rest);
  await tools;
  if (!(await within(SLOW_LIST_WAIT_MS, others))) await publishLists();
  const failures = (await others).flatMap((outcome) =>
    outcome.status === "rejected" ? [outcome.reason as Error] : [],
  );
  for (const { message } of failures)
    log.warn({ upstream: upstream.name, cause: message }, "a list could not be fetched");
  await publishLists();
  return { complete: failures.length === 0 };
}
