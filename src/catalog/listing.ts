import { matcher } from "../config/pattern.ts";
import { type ResultSettings, resultSettingsIn } from "../config/result-settings.ts";
import type { Cost, ToolSettings, UpstreamConfig } from "../config/schema.ts";
import type { ResultsConfig } from "../config/sections/results.ts";
import { labelsIn, toolSettingsIn } from "../config/tool-settings.ts";
import { type JsonObject, objectOf } from "../protocol/json.ts";
import { quoted } from "../protocol/messages.ts";
import { type MirroredParam, mirroredParams } from "../protocol/mirrored-headers.ts";
import type { Skill } from "../protocol/skills.ts";
import { declaresTasks, taskUseOf, withOptionalTask } from "../protocol/tasks.ts";
import { eachYielding } from "../runtime/yielding.ts";
import { log } from "../telemetry/log.ts";
import { applyArgumentSettings, type FixedArgument } from "./fixed-arguments.ts";
import type { Inventory } from "./inventory.ts";
import { type Drift, driftOf, type Locked, lockOf } from "./lock.ts";
import { exposedName, nameObjection, PORTABLE_LENGTH } from "./names.ts";
import { withRoomForNotice } from "./notice-schema.ts";
import { schemaAfterRedaction } from "./redacted-schema.ts";
import { SkillIndex } from "./skills.ts";
import { templateMatcher, UriPrefix } from "./uris.ts";

/** A tool or a prompt. */
export interface Entry {
  id: string;
  upstream: string;
  /** The upstream's own name for it. */
  name: string;
  /** Its name on `/mcp`. */
  exposed: string;
  /** As `/mcp/<upstream>` lists it. */
  definition: JsonObject;
  cost: Cost;
  mirrored: MirroredParam[];
  confirm?: boolean;
  labels: string[];
  /** The arguments that the config sets or hides. They are not in `definition`. */
  fixed?: FixedArgument[];
  alwaysList?: boolean;
  /** Whether the upstream runs it as a task. `undeclared`: it may do so for any tool, and does not say for which. */
  tasks?: "required" | "optional" | "undeclared";
  detachAfter?: number;
  /** Only of a tool. */
  results?: ResultSettings;
  /** Only an MCP App's page may call it, and no model. */
  isAppOnly: boolean;
  /** It differs from the lock, and may not be listed or called. */
  held?: boolean;
  /** For `Listing.merged` alone. */
  merged?: JsonObject;
}

export type EntryKind = "tools" | "prompts";

export type ResourceList = "resources" | "resourceTemplates";

interface ListedResource {
  uri: string;
  item: JsonObject;
}

export interface ListingSettings {
  config: UpstreamConfig;
  maxLength: number;
  /** The top-level setting. */
  results?: ResultsConfig;
  /** Patterns of the ids whose results may carry the warning of a budget. */
  warned?: string[];
  lock?: { locked: Locked | undefined; onDrift: "block" | "warn" };
}

/** What the config says of each tool. Undefined if it is left out. */
export function toolSettingsOf(config: UpstreamConfig): (name: string) => ToolSettings | undefined {
  const included = config.includeTools && matcher(config.includeTools);
  const excluded = matcher(config.excludeTools);
  const settingsOf = toolSettingsIn(config.tools);
  return (name) => {
    const settings = settingsOf(name);
    if (settings.disabled || excluded(name) || included?.(name) === false) return undefined;
    if (settings.conflict === undefined) return settings;
    log.error({ tool: name, cause: settings.conflict }, "a tool is not served; give that setting under its name");
    return undefined;
  };
}

/** Whether a result may be other than the upstream's. Clients check results against `outputSchema`, so it is not listed. */
function mayReplaceResult({ detachAfter, results }: Entry): boolean {
  return detachAfter !== undefined || results?.maxSize !== undefined;
}

/** A tool's definition, changed where Switchyard changes how it can be called or what it returns. */
function asServed(entry: Entry, { config, warned = [] }: ListingSettings): JsonObject {
  const { definition, tasks, detachAfter } = entry;
  const isOptional =
    tasks === "required" ? config.tasks === "bridge" : tasks !== undefined || detachAfter !== undefined;
  const served = isOptional ? withOptionalTask(definition) : definition;
  if (mayReplaceResult(entry)) return { ...served, outputSchema: undefined };
  const redacted = schemaAfterRedaction(definition.outputSchema, entry.results?.redact);
  const outputSchema = redacted && matcher(warned)(entry.id) ? withRoomForNotice(redacted) : redacted;
  return outputSchema === definition.outputSchema ? served : { ...served, outputSchema };
}

/** A tool with such a name would fall under the rules for prompts or resources, so its id gets `tool:` in front. */
const RESERVED_PREFIX = /^(tool:)*(prompt|resource):/;

export function idOf(upstream: string, kind: EntryKind, name: string): string {
  if (kind === "prompts") return `${upstream}/prompt:${name}`;
  return RESERVED_PREFIX.test(name) ? `${upstream}/tool:${name}` : `${upstream}/${name}`;
}

export const byText = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

let lastSerial = 0;
const latest = new WeakMap<Inventory, Listing>();

/** An inventory as the config presents it: named, priced, filtered and checked against the lock. */
export class Listing {
  readonly serial = ++lastSerial;
  readonly instructions: string | undefined;
  readonly drift: Drift[];
  readonly skills: SkillIndex;
  /** Absent with `prefix: false`. */
  readonly uris: UriPrefix | undefined;
  /** By their names on `/mcp`, in the upstream's order. */
  readonly exposed: Record<EntryKind, Map<string, Entry>> = { tools: new Map(), prompts: new Map() };
  /** By the upstream's names, and by any that the config gives. */
  readonly original: Record<EntryKind, Map<string, Entry>> = { tools: new Map(), prompts: new Map() };
  readonly #ordered: Partial<Record<EntryKind, Entry[]>> = {};
  readonly #prefixed: Partial<Record<ResourceList, ListedResource[]>> = {};
  readonly #listed = new Set<unknown>();
  readonly #templates: { template: string; matches(uri: string): boolean }[] = [];
  readonly #steps: Generator<void>;
  readonly #labelsOf: (tool: string) => string[];
  readonly #resultsOf: (tool: string) => ResultSettings;

  private constructor(
    readonly upstream: string,
    readonly inventory: Inventory,
    private readonly settings: ListingSettings,
  ) {
    const { config, lock } = settings;
    this.uris = config.prefix ? new UriPrefix(upstream) : undefined;
    this.drift = lock ? driftOf(upstream, lock.locked, lockOf(inventory)) : [];
    this.instructions = lock?.onDrift === "block" ? lock.locked?.instructions : inventory.instructions;
    this.skills = new SkillIndex(
      inventory.skills as Skill[],
      lock?.onDrift === "block" ? { ...lock.locked } : undefined,
    );
    this.#labelsOf = labelsIn(config);
    this.#resultsOf = resultSettingsIn(settings.results, config);
    this.#steps = this.#fill();
  }

  /** An inventory keeps its listing, and with it the search index, across a reload that leaves its settings alone. */
  static of(upstream: string, inventory: Inventory, settings: ListingSettings): Listing {
    const known = latest.get(inventory);
    if (known && Bun.deepEquals(known.settings, settings, true)) return known;
    const listing = new Listing(upstream, inventory, settings);
    latest.set(inventory, listing);
    return listing;
  }

  /** Does the work of `complete` ahead of time, in slices. */
  prepare(): Promise<void> {
    return eachYielding(this.#steps, () => {});
  }

  /** Must be called before it is read. */
  complete(): this {
    while (!this.#steps.next().done);
    return this;
  }

  *#fill(): Generator<void> {
    const { inventory, settings } = this;
    const held = new Set(settings.lock?.onDrift === "block" ? this.drift.map(({ tool }) => tool) : []);
    const settingsOf = toolSettingsOf(settings.config);
    for (const tool of inventory.tools) {
      const name = String(tool.name);
      const chosen = settingsOf(name);
      if (chosen) this.#add("tools", this.#entry("tools", tool, chosen, held.has(name)));
      yield;
    }
    for (const prompt of inventory.prompts) yield this.#add("prompts", this.#entry("prompts", prompt, {}, false));
    for (const { uri } of inventory.resources) this.#listed.add(uri);
    for (const template of inventory.resourceTemplates.map(({ uriTemplate }) => String(uriTemplate))) {
      this.#templates.push({ template, matches: templateMatcher(template) });
      yield;
    }
  }

  #entry(kind: EntryKind, item: JsonObject, chosen: ToolSettings, held: boolean): Entry {
    const { upstream, settings } = this;
    const name = String(item.name);
    const shown = chosen.name ?? name;
    const meta = objectOf(item._meta);
    const { visibility, resourceUri = meta["ui/resourceUri"] } = objectOf(meta.ui);
    const isAppOnly = Array.isArray(visibility) && !visibility.includes("model");
    const entry: Entry = {
      id: idOf(upstream, kind, name),
      upstream,
      name,
      exposed: settings.config.prefix ? exposedName(upstream, shown, settings.maxLength) : shown,
      definition: chosen.description === undefined ? item : { ...item, description: chosen.description },
      cost: chosen.cost ?? settings.config.cost,
      mirrored: kind === "tools" ? mirroredParams(objectOf(item.inputSchema)) : [],
      confirm: chosen.confirm,
      labels: kind === "tools" ? this.#labelsOf(name) : settings.config.labels,
      // A host shows an app, and lets its page make calls, only for tools that it has in its list.
      alwaysList: isAppOnly || (chosen.alwaysList ?? resourceUri !== undefined),
      isAppOnly,
      held,
      merged: undefined,
    };
    if (kind !== "tools") return entry;
    const { capabilities, hasTasksByTool } = this.inventory;
    if (declaresTasks(capabilities)) entry.tasks = taskUseOf(item) ?? (hasTasksByTool ? undefined : "undeclared");
    // An app's page would not know what to do with a handle.
    entry.detachAfter = isAppOnly ? undefined : (chosen.detachAfter ?? settings.config.detachAfter);
    entry.results = this.#resultsOf(name);
    if (isAppOnly || resourceUri !== undefined) entry.results = { ...entry.results, maxSize: undefined };
    if (chosen.arguments) Object.assign(entry, applyArgumentSettings(entry.definition, chosen.arguments));
    entry.definition = asServed(entry, settings);
    return entry;
  }

  #add(kind: EntryKind, entry: Entry): void {
    const alias = kind === "tools" ? this.settings.config.tools[entry.name]?.name : undefined;
    // On `/mcp`, a name from the config takes precedence over one that the upstream happens to have.
    const duplicate = this.exposed[kind].get(entry.exposed);
    if (duplicate)
      log.warn({ ids: [duplicate.id, entry.id], name: entry.exposed }, "two items have one name; only one is served");
    if (!duplicate || alias) this.exposed[kind].set(entry.exposed, entry);
    this.original[kind].set(entry.name, entry);
    if (alias) this.original[kind].getOrInsert(alias, entry);
  }

  /** In the order of `/mcp`: prefixed entries are sorted, and others keep the upstream's order. */
  ordered(kind: EntryKind): Entry[] {
    if (!this.uris) return [...this.exposed[kind].values()];
    this.#ordered[kind] ??= [...this.exposed[kind].values()].sort((a, b) => byText(a.exposed, b.exposed));
    return this.#ordered[kind];
  }

  /** As `/mcp/<upstream>` has them: all, in the upstream's order. */
  unprefixed(kind: EntryKind): Entry[] {
    return this.inventory[kind].flatMap(({ name }) => {
      const entry = this.original[kind].get(String(name));
      return entry && entry.name === name ? entry : [];
    });
  }

  /** One for each way in which the tools' names on `/mcp`, behind a client's prefix, break a model provider's rules. */
  nameWarnings(clientPrefix = ""): string[] {
    const maxLength = PORTABLE_LENGTH - clientPrefix.length;
    const advice = this.uris
      ? `rename the upstream, or set names.maxLength to ${maxLength}`
      : `set a name under tools, or prefix: true with a names.maxLength of ${maxLength}`;
    const objections = Map.groupBy(this.exposed.tools.keys(), (name) => nameObjection(name, clientPrefix));
    return [...objections].flatMap(([objection, names]) => {
      const more = names.length > 1 ? ` (and ${names.length - 1} more)` : "";
      return objection
        ? `some model providers refuse the name ${quoted(names[0])}${more}, which ${objection}; ${advice}`
        : [];
    });
  }

  /** The entry as `/mcp` lists it. It is always the same object, so its JSON is written once. */
  merged(entry: Entry): JsonObject {
    entry.merged ??= { ...(this.uris?.inMeta(entry.definition) ?? entry.definition), name: entry.exposed };
    return entry.merged;
  }

  /** Resources or templates by the upstream's own URIs, in the form and order of `/mcp`, or else of its own route. */
  resources(list: ResourceList, isPrefixed: boolean): ListedResource[] {
    const key = list === "resources" ? "uri" : "uriTemplate";
    const own = (): ListedResource[] => this.inventory[list].map((item) => ({ uri: String(item[key]), item }));
    const { uris } = this;
    if (!isPrefixed || !uris) return own();
    this.#prefixed[list] ??= own()
      .map(({ uri, item }) => ({ uri, item: { ...item, [key]: uris.add(uri) } }))
      .sort((a, b) => byText(String(a.item[key]), String(b.item[key])));
    return this.#prefixed[list];
  }

  lists(uri: string): boolean {
    return this.#listed.has(uri) || this.skills.hasFile(uri);
  }

  templateFor(uri: string): string | undefined {
    return this.#templates.find(({ matches }) => matches(uri))?.template;
  }
}
