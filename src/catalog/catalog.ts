import { Toolset } from "../access/toolset.ts";
import type { Config, UpstreamConfig } from "../config/schema.ts";
import { soleUpstream } from "../config/sections/toolsets.ts";
import { within } from "../runtime/waiting.ts";
import { log } from "../telemetry/log.ts";
import type { Principal } from "../upstream/auth/credentials.ts";
import type { Owner } from "../upstream/upstream.ts";
import type { CatalogCache } from "./cache.ts";
import type { CatalogCaches } from "./caches.ts";
import type { Inventory } from "./inventory.ts";
import { type Entry, type EntryKind, Listing, toolSettingsOf } from "./listing.ts";
import type { Lock } from "./lock.ts";
import { afterPrefix } from "./names.ts";
import { warnedPatterns } from "./notice-schema.ts";
import { UriPrefix } from "./uris.ts";

/** Who makes a request, and on which route. */
export interface Requester extends Principal {
  /** The upstream or toolset of `/mcp/<name>`; absent on `/mcp`. */
  route?: string;
}

/** One upstream as one requester sees it. */
export interface UpstreamView {
  cache: CatalogCache;
  config: UpstreamConfig;
  owner: Owner;
  /** Absent before its first list. */
  listing: Listing | undefined;
  /** Absent where names and URIs stay as they are. */
  uris: UriPrefix | undefined;
}

/** `entry` is absent when the upstream that the name points to has no list yet. `name` is then a guess. */
export interface NameMatch extends UpstreamView {
  entry?: Entry;
  name: string;
}

interface Registration {
  cache: CatalogCache;
  config: UpstreamConfig;
  uris: UriPrefix | undefined;
  listings: WeakMap<Inventory, Listing>;
}

/** How long a request waits for a list that is being fetched and that it cannot do without. */
const WAIT_MS = 5000;
/** How long an unknown name waits for a refresh that may be about to bring it. */
const REFRESH_WAIT_MS = 1000;
/** How long the lists of several upstreams wait for one whose `ttlMs` has run out. */
const EXPIRED_WAIT_MS = 250;
/** The defaults of `startupTimeout`. Most clients give a server 30 s, and a silent URL is likelier to be down than to be starting. */
const COMMAND_STARTUP_MS = 25_000;
const URL_STARTUP_MS = 10_000;
/** @limit How long after a start a list of several servers waits for a team's | It is served without, and subscribers hear when that comes */
const TEAM_STARTUP_MS = 2000;

/** What exists under one config, and under which names. */
export class Catalog {
  /** Rises whenever a shared inventory changes. */
  generation = 0;
  readonly #upstreams = new Map<string, Registration>();
  readonly #toolsets = new Map<string, Toolset>();
  /** The main config's upstreams whose names on `/mcp` may begin as a team's do. */
  readonly #rivalsOfTeams: Registration[];
  #nameIndex: Record<EntryKind, Map<string, Registration>> | undefined;

  constructor(
    caches: CatalogCaches,
    private readonly config: Config,
    private readonly lock: Lock | undefined,
  ) {
    for (const cache of caches.all) {
      const settings = config.upstreams[cache.name] as UpstreamConfig;
      const uris = settings.prefix ? new UriPrefix(cache.name) : undefined;
      this.#upstreams.set(cache.name, { cache, config: settings, uris, listings: new WeakMap() });
    }
    this.#rivalsOfTeams = [...this.#upstreams.values()].filter(
      ({ cache, config }) => config.teamFile === undefined && (!config.prefix || cache.name.includes("__")),
    );
    for (const [name, toolset] of Object.entries(config.toolsets)) this.#toolsets.set(name, new Toolset(name, toolset));
    this.rebuild();
  }

  #startupMs({ command }: UpstreamConfig): number {
    return this.config.startupTimeout ?? (command === undefined ? URL_STARTUP_MS : COMMAND_STARTUP_MS);
  }

  /** Waits for an upstream's first lists, until `startupTimeout` has passed since it was added. */
  async #awaitStart({ cache, config }: Registration, isOneOfSeveral = false): Promise<void> {
    const mostMs = isOneOfSeveral && config.teamFile !== undefined ? TEAM_STARTUP_MS : Number.POSITIVE_INFINITY;
    const ms = cache.createdAt + Math.min(mostMs, this.#startupMs(config)) - performance.now();
    if (cache.isStarting && ms > 0) await within(ms, cache.firstAttempt);
  }

  async firstLists(): Promise<void> {
    // A team's silent server must not hold back readiness.
    const own = this.#upstreams.values().filter(({ config }) => config.teamFile === undefined);
    await Promise.all(own.map((registration) => this.#awaitStart(registration)));
  }

  /** How long a request waits for its first list of an upstream. A caller's own may need a child of its own. */
  #firstListMs(config: UpstreamConfig, owner: Owner): number {
    return owner.personal && config.command !== undefined ? Math.max(WAIT_MS, this.#startupMs(config)) : WAIT_MS;
  }

  /** The lock must see what the server lists now before a call is sent, not what was remembered of it. */
  #mustConfirm({ cache }: UpstreamView): boolean {
    return this.lock !== undefined && cache.isUnconfirmed;
  }

  /** Whether the lock has seen only remembered tools, since the fetch of fresh ones has failed or is late. */
  lockIsUnchecked({ cache, owner }: UpstreamView): boolean {
    return this.lock !== undefined && cache.isRemembered && !owner.personal;
  }

  /** Whether an upstream or a toolset has this name. */
  has(route: string): boolean {
    return this.#upstreams.has(route) || this.#toolsets.has(route);
  }

  toolsetOf(route: string | undefined): Toolset | undefined {
    return route === undefined ? undefined : this.#toolsets.get(route);
  }

  /** The upstream that a route serves alone, under its own names. Nothing for `/mcp` and a toolset. */
  upstreamOf({ route }: Pick<Requester, "route">): string | undefined {
    return soleUpstream(this.config, route);
  }

  /** For when a shared inventory has changed. Drift is logged now, and the name index is built on its next use. */
  rebuild(): void {
    this.generation++;
    this.#nameIndex = undefined;
    if (this.lock) this.shared();
  }

  /** Each upstream with the list that all callers share. */
  shared(): { cache: CatalogCache; config: UpstreamConfig; listing: Listing | undefined }[] {
    return [...this.#upstreams.values()].map((registration) => ({
      ...registration,
      listing: this.#listing(registration, registration.cache.shared),
    }));
  }

  /** For an inventory that is about to be published, so that no request has to wait for its listing. */
  async prepare(upstream: string, inventory: Inventory): Promise<void> {
    const registration = this.#upstreams.get(upstream);
    if (registration) await this.#listingOf(registration, inventory).prepare();
  }

  #listingOf({ cache, config }: Registration, inventory: Inventory): Listing {
    const { names, lock, results } = this.config;
    return Listing.of(cache.name, inventory, {
      config,
      maxLength: names.maxLength,
      results,
      warned: warnedPatterns(this.config),
      lock: lock && this.lock && { locked: this.lock.get(cache.name), onDrift: lock.onDrift },
    });
  }

  #listing(registration: Registration, inventory: Inventory | undefined): Listing | undefined {
    if (!inventory) return undefined;
    let listing = registration.listings.get(inventory);
    if (listing) return listing;
    listing = this.#listingOf(registration, inventory).complete();
    const { lock } = this.config;
    for (const { upstream, tool, skill, change, fields } of listing.drift) {
      const what = `${skill ? "skill differs" : tool === undefined ? "instructions differ" : "tool differs"} from the lock`;
      log.warn(
        { upstream, tool, skill, change, fields: fields.map(({ field }) => field), onDrift: lock?.onDrift },
        what,
      );
    }
    if (inventory === registration.cache.shared)
      for (const warning of listing.nameWarnings()) log.warn({ upstream: listing.upstream }, warning);
    registration.listings.set(inventory, listing);
    return listing;
  }

  #buildNameIndex(): Record<EntryKind, Map<string, Registration>> {
    const table = { tools: new Map<string, Registration>(), prompts: new Map<string, Registration>() };
    for (const kind of ["tools", "prompts"] as const) {
      const claims = [...this.#upstreams.values()].flatMap((registration) => {
        const entries = this.#listing(registration, registration.cache.shared)?.exposed[kind].values() ?? [];
        // An upstream without a prefix can choose any name, so it must not be able to take another's. Nor may a tool
        // that the lock holds back take that of one which was reviewed, nor a team's one of the main config.
        return Array.from(entries, ({ exposed: name, held }) => ({
          name,
          registration,
          rank: registration.config.teamFile !== undefined ? 3 : registration.config.prefix ? 0 : held ? 2 : 1,
        }));
      });
      for (const { name, registration } of claims.sort((a, b) => a.rank - b.rank)) {
        const first = table[kind].get(name)?.cache.name;
        if (first === undefined) table[kind].set(name, registration);
        else log.warn({ name, served: first, hidden: registration.cache.name }, "two upstreams have one name on /mcp");
      }
    }
    return table;
  }

  /** The upstream that a name on `/mcp` belongs to, by the shared lists. */
  ownerOfName(kind: EntryKind, name: string): string | undefined {
    this.#nameIndex ??= this.#buildNameIndex();
    return this.#nameIndex[kind].get(name)?.cache.name;
  }

  /** Whether `upstream` has this name on `/mcp` where it lists it. A team's gives way to a caller's own list too. */
  mayServeName(upstream: string, kind: EntryKind, name: string): boolean {
    const owner = this.ownerOfName(kind, name) ?? upstream;
    const isTeams = (one: string): boolean => this.config.upstreams[one]?.teamFile !== undefined;
    return owner === upstream || (isTeams(owner) && !isTeams(upstream));
  }

  /** For a team's upstream: those that may list the same name to this requester alone, which the name index cannot show. */
  #rivalsOf({ config }: Pick<Registration, "config">, requester: Requester): Registration[] | undefined {
    if (config.teamFile === undefined || this.upstreamOf(requester) !== undefined) return undefined;
    const rivals = this.#rivalsOfTeams.filter(({ cache }) => cache.upstream.credentials.canBePersonal);
    return rivals.length > 0 ? rivals : undefined;
  }

  #viewOf(registration: Registration, requester: Requester): UpstreamView {
    const { cache, config } = registration;
    const owner = cache.upstream.credentials.ownerOf(requester);
    const listing = this.#listing(registration, cache.inventoryFor(owner));
    return {
      cache,
      config,
      owner,
      listing,
      uris: this.upstreamOf(requester) === undefined ? registration.uris : undefined,
    };
  }

  view(upstream: string, requester: Requester): UpstreamView | undefined {
    const registration = this.#upstreams.get(upstream);
    return registration && this.#viewOf(registration, requester);
  }

  #inRoute(requester: Requester, reaches: (upstream: string) => boolean): Registration[] {
    const sole = this.upstreamOf(requester);
    return [...this.#upstreams.values()].filter(
      ({ cache }) => (sole === undefined || sole === cache.name) && reaches(cache.name),
    );
  }

  /**
   * The upstreams of a route. With several, a shared list is waited for only while Switchyard starts, and a requester's
   * own only until a wait for it has timed out.
   */
  async views(requester: Requester, reaches: (upstream: string) => boolean): Promise<UpstreamView[]> {
    const inRoute = this.#inRoute(requester, reaches);
    const starting = inRoute.filter(({ cache }) => cache.isStarting && (inRoute.length === 1 || !cache.isFromReload));
    if (starting.length > 0) await Promise.all(starting.map((one) => this.#awaitStart(one, inRoute.length > 1)));
    const views = inRoute.map((registration) => this.#viewOf(registration, requester));
    const fetches = views.flatMap(({ cache, config, owner, listing }) => {
      const isFailing = cache.errorFor(owner) !== undefined && !cache.upstream.status.up;
      if (cache.hasOwn(owner)) {
        const skipsWait = isFailing || (inRoute.length > 1 && cache.isOverdue(owner));
        return cache.awaitFetch(owner, skipsWait ? 0 : listing ? REFRESH_WAIT_MS : this.#firstListMs(config, owner));
      }
      return !listing && inRoute.length === 1 && !isFailing ? cache.awaitFetch(owner, WAIT_MS) : [];
    });
    if (fetches.length === 0) return views;
    await Promise.all(fetches);
    return inRoute.map((registration) => this.#viewOf(registration, requester));
  }

  /** For a use of the route's lists: fetches again those whose `ttlMs` has run out. */
  async refreshExpired(requester: Requester, reaches: (upstream: string) => boolean): Promise<void> {
    const inRoute = this.#inRoute(requester, reaches);
    const ms = inRoute.length > 1 ? EXPIRED_WAIT_MS : WAIT_MS;
    await Promise.all(
      inRoute.map(({ cache }) => cache.refreshExpired(cache.upstream.credentials.ownerOf(requester), ms)),
    );
  }

  #lookUp(registration: Registration, requester: Requester, kind: EntryKind, name: string): NameMatch | undefined {
    const view = this.#viewOf(registration, requester) as NameMatch;
    view.entry = view.listing?.[this.upstreamOf(requester) === undefined ? "exposed" : "original"][kind].get(name);
    if (!view.entry) return undefined;
    view.name = view.entry.name;
    return view;
  }

  /** The fast path: a name that is already in the requester's lists. */
  find(requester: Requester, kind: EntryKind, name: string): NameMatch | undefined {
    const registration = this.#upstreams.get(this.upstreamOf(requester) ?? this.ownerOfName(kind, name) ?? "");
    const found = registration && this.#lookUp(registration, requester, kind, name);
    return found && !this.#mustConfirm(found) && !this.#rivalsOf(found, requester) ? found : undefined;
  }

  /** For a name that `find` missed: it may be in a list of the requester's own, or in one that is being fetched. */
  async findOrWait(
    requester: Requester,
    kind: EntryKind,
    name: string,
    reaches: (upstream: string) => boolean,
  ): Promise<NameMatch | undefined> {
    const inRoute = this.#inRoute(requester, reaches);
    const rankOf = ({ config }: Registration): number => (config.teamFile !== undefined ? 2 : config.prefix ? 0 : 1);
    const guessOf = ({ cache, config }: Registration): string | undefined =>
      this.upstreamOf(requester) !== undefined || !config.prefix
        ? name
        : afterPrefix(cache.name, name, this.config.names.maxLength);
    const possible = inRoute.filter((one) => guessOf(one) !== undefined);
    const firstToList = (): Registration | undefined =>
      possible.toSorted((a, b) => rankOf(a) - rankOf(b)).find((one) => this.#lookUp(one, requester, kind, name));
    let registration = firstToList();
    const rivals = registration && this.#rivalsOf(registration, requester);
    if (rivals) {
      const names = [registration, ...rivals].map((one) => one?.cache.name);
      await this.views(requester, (upstream) => names.includes(upstream) && reaches(upstream));
      registration = firstToList();
    }
    const found = registration && this.#lookUp(registration, requester, kind, name);
    if (registration && found) {
      if (!this.#mustConfirm(found)) return found;
      await found.cache.confirm();
      return this.#lookUp(registration, requester, kind, name);
    }
    let unlisted: NameMatch | undefined;
    for (const registration of possible) {
      const { cache, config } = registration;
      const guess = guessOf(registration) as string;
      if (cache.isStarting && (config.prefix || !cache.isFromReload)) await this.#awaitStart(registration);
      if (cache.isRemembered && (config.prefix || inRoute.length === 1)) await cache.confirm();
      const { owner, listing } = this.#viewOf(registration, requester);
      void cache.refreshExpired(owner, 0);
      await cache.awaitFetch(owner, listing ? REFRESH_WAIT_MS : this.#firstListMs(config, owner));
      const found = this.#lookUp(registration, requester, kind, name);
      if (found) return found;
      const view = this.#viewOf(registration, requester);
      const original = Object.entries(config.tools).find(([, tool]) => tool.name === guess)?.[0] ?? guess;
      if (!view.listing && (kind === "prompts" || toolSettingsOf(config)(original)))
        unlisted ??= { ...view, name: original };
    }
    return unlisted;
  }

  /** Every tool that has this name at its own upstream. */
  async findOriginal(
    requester: Requester,
    name: string,
    reaches: (upstream: string) => boolean,
  ): Promise<(NameMatch & { entry: Entry })[]> {
    const find = async () =>
      (await this.views(requester, reaches)).flatMap((view) => {
        const entry = view.listing?.original.tools.get(name);
        return entry?.name === name ? { ...view, entry, name } : [];
      });
    const found = await find();
    const unconfirmed = found.filter((match) => this.#mustConfirm(match));
    if (unconfirmed.length === 0) return found;
    await Promise.all(unconfirmed.map(({ cache }) => cache.confirm()));
    return find();
  }

  /**
   * The upstreams of a resource URI or template, each with the URI as that upstream knows it. A prefix decides; else the lists
   * do, and several matches mean that the URI is ambiguous.
   */
  async locate(
    requester: Requester,
    uri: string,
    reaches: (upstream: string) => boolean,
  ): Promise<(UpstreamView & { uri: string })[]> {
    const sole = this.upstreamOf(requester);
    for (const registration of sole === undefined ? this.#upstreams.values() : this.#inRoute(requester, reaches)) {
      const original = sole === undefined ? registration.uris?.remove(uri) : uri;
      if (original !== undefined && reaches(registration.cache.name))
        return [{ ...this.#viewOf(registration, requester), uri: original }];
    }
    const views = await this.views(requester, reaches);
    const listed = views.filter(({ listing }) => listing?.lists(uri));
    const templated = views.filter(({ listing }) => listing?.templateFor(uri) !== undefined);
    const inSkill = views.filter(({ listing }) => listing?.skills.covers(uri));
    const unprefixed = (among: UpstreamView[]): UpstreamView[] => among.filter(({ config }) => !config.prefix);
    // A team's server can list any URI, so it gets one without its prefix only if no server of the main config may.
    const own = (among: UpstreamView[]): UpstreamView[] => among.filter(({ config }) => config.teamFile === undefined);
    const ranks = [
      unprefixed(listed).slice(0, 1),
      own(listed),
      unprefixed(inSkill).slice(0, 1),
      own(inSkill),
      unprefixed(templated).slice(0, 1),
      own(templated),
      unprefixed(views).slice(0, 1),
      ...(/^(switchyard:\/|(ui|skill):\/\/switchyard)\//.test(uri) ? [] : [listed, inSkill, templated]),
    ];
    return (ranks.find((rank) => rank.length > 0) ?? []).map((view) => ({ ...view, uri }));
  }
}
