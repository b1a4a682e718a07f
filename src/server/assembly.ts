import { Authenticator } from "../access/authenticator.ts";
import { DeploymentSecret } from "../access/deployment-secret.ts";
import { EndedSignIns } from "../access/ended-sign-ins.ts";
import { IssuedKeys } from "../access/issued-keys.ts";
import { KeyUses } from "../access/key-uses.ts";
import { Labels } from "../access/labels.ts";
import { Policy } from "../access/policy.ts";
import { Suspensions } from "../access/suspensions.ts";
import { emitBudgetEvents } from "../budget/budget-events.ts";
import { Budgets } from "../budget/budgets.ts";
import { CatalogCaches } from "../catalog/caches.ts";
import { Catalog } from "../catalog/catalog.ts";
import { type Lock, lockFor } from "../catalog/lock.ts";
import { cutsResults } from "../config/result-settings.ts";
import type { Config } from "../config/schema.ts";
import { mayAsk } from "../config/sections/approvals.ts";
import { detachesCalls } from "../config/tool-settings.ts";
import type { Approvals } from "../gateway/approvals/approvals.ts";
import { Gateway } from "../gateway/gateway.ts";
import type { Mirrors } from "../gateway/mirror/mirrors.ts";
import type { GatewayContext } from "../gateway/request.ts";
import { JobQueue } from "../gateway/results/jobs.ts";
import { KeptResults } from "../gateway/results/kept/store.ts";
import { serveForwarded } from "../gateway/results/redact/filter.ts";
import { RoundStore } from "../gateway/round-store.ts";
import { Tasks } from "../gateway/tasks/tasks.ts";
import { availableMemory, memory } from "../runtime/memory.ts";
import type { Pages } from "../signin/pages/pages.ts";
import type { SignInContext, SignInService } from "../signin/service.ts";
import { logIfKeyIsMissing } from "../store/latest-key.ts";
import { openStore, withSecretKeys } from "../store/open.ts";
import { ResultStore } from "../store/results/result-store.ts";
import type { Store } from "../store/store.ts";
import { Audit } from "../telemetry/audit.ts";
import { HistoryWriter } from "../telemetry/history-writer.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { RecentCalls } from "../telemetry/recent-calls.ts";
import type { Tracer } from "../telemetry/tracing.ts";
import { IdentitySigner } from "../upstream/auth/identity.ts";
import { UpstreamRegistry } from "../upstream/registry.ts";
import { checkConfinement, sandboxAttacher } from "../upstream/sandbox/attach.ts";
import { configChanges, listSettings } from "./config-changes.ts";
import { ServerEvents } from "./server-events.ts";

type Services = Pick<
  GatewayContext,
  | "budgets"
  | "labels"
  | "keys"
  | "keyUses"
  | "suspensions"
  | "signOuts"
  | "rounds"
  | "jobs"
  | "kept"
  | "metrics"
  | "history"
  | "recentCalls"
  | "events"
  | "tracer"
>;

interface AssemblyOptions {
  tracer?: Tracer;
  /** The absolute path of the config's file. */
  configFile?: string;
  /** Only a server remembers upstreams' lists. A command asks the upstreams themselves. */
  isCommand?: boolean;
  /** For a process that serves the pages on a port of their own: opens that, and returns its origin. */
  pagesOrigin?(): string;
}

async function signInServiceFor(config: Config, store: Store, suspensions: Suspensions) {
  if (!config.auth?.signIn) return undefined;
  return (await import("../signin/service.ts")).SignInService.open(store, suspensions);
}

async function approvalsFor(
  config: Config,
  store: Store,
  secret: DeploymentSecret,
  outputs: Pick<GatewayContext, "events" | "audit">,
  { isCommand }: AssemblyOptions,
) {
  if (!mayAsk(config)) return undefined;
  const { Approvals, reportDecision } = await import("../gateway/approvals/approvals.ts");
  return new Approvals(
    store,
    () => secret.sealingKeys,
    isCommand ? undefined : (...made) => reportDecision(outputs, ...made),
  ).start();
}

function chainPartsFor({ audit, dataDir }: Config, store: Store, secret: DeploymentSecret, options: AssemblyOptions) {
  // What a command or a stdio server writes to stderr is in no log that could be verified.
  const isTerminal = audit.file === "/dev/stderr" && (options.isCommand || options.pagesOrigin);
  const { configFile: config } = options;
  // With `dataDir: false`, nothing is put on the disk.
  const signer = config && !isTerminal && (dataDir || store.shared) ? { config, dataDir } : undefined;
  return { key: () => secret.for("audit chain"), records: isTerminal ? undefined : store.records, signer };
}

/** A whole proxy but for its ports: the one place where the parts are put together. */
export class Assembly {
  readonly gateway: Gateway;
  readonly upstreams: UpstreamRegistry;
  readonly caches: CatalogCaches;
  readonly tasks: Tasks;
  /** With `auth.signIn`. A reload replaces it. */
  signIn: SignInContext | undefined;
  #pages: Promise<Pages> | undefined;
  #mirrors: Mirrors | undefined;
  #auditLinesLost = 0;
  readonly #signer = new IdentitySigner({
    secret: () => this.secret.for("identity"),
    allSecrets: () => this.secret.all("identity"),
    issuer: () => this.config.publicUrl ?? "switchyard",
  });
  readonly #withSandbox = sandboxAttacher(
    () => this.config,
    () => this.store.serverPorts?.() ?? [],
  );

  private constructor(
    readonly store: Store,
    readonly secret: DeploymentSecret,
    private readonly results: ResultStore,
    private readonly services: Services,
    private readonly serverEvents: ServerEvents,
    private config: Config,
    private lock: Lock | undefined,
    private audit: Audit,
    private signInService: SignInService | undefined,
    private approvals: Approvals | undefined,
    private readonly options: AssemblyOptions,
  ) {
    this.upstreams = new UpstreamRegistry(
      store,
      () => this.config.limits,
      () => this.config.auth !== undefined,
      !options.isCommand && (store.shared || config.dataDir !== undefined)
        ? { records: store.records, secretKey: () => this.config.secretKeys[0] }
        : undefined,
      this.#signer,
      {
        listenerOf: (upstream) => this.caches.listenerOf(upstream),
        logged: (upstream, owner, params) => this.gateway.logs.deliver(upstream, owner, params),
        accountsChanged: (caller) => this.gateway.accountsChanged(caller),
        healthChanged: (upstream) => serverEvents.healthChanged(upstream),
        serveForwarded: (upstream, call) => serveForwarded(this.gateway.context, upstream, call),
      },
    );
    this.caches = new CatalogCaches(this.upstreams, {
      fetched: (upstream, inventory) => this.gateway.context.catalog.prepare(upstream, inventory),
      replaced: () => this.gateway.context.catalog.rebuild(),
      announce: (cache, kinds, ownerKey) => this.gateway.announce(cache, kinds, ownerKey),
    });
    this.tasks = new Tasks(store, results, () => this.gateway.context);
    this.signIn = signInService?.contextFor(config, () => this.audit);
    const authenticator = new Authenticator(config, undefined, this.signIn?.accessTokens, services.keys);
    this.gateway = new Gateway(this.#apply(authenticator, new Policy(config.access)), this.caches);
  }

  static async open(given: Config, options: AssemblyOptions = {}): Promise<Assembly> {
    const config = await withSecretKeys(given);
    const lock = await lockFor(config);
    await checkConfinement(config);
    const audit = new Audit(config.audit, () => secret.for("digests"));
    const metrics = new Metrics();
    const jobs = new JobQueue();
    let assembly: Assembly | undefined;
    const store = await openStore(config.redis, {
      capacity: () => (assembly?.config ?? config).limits.sessions,
      dataDir: config.dataDir,
    });
    // Not the key in dataDir, which may be another on each replica.
    store.bus.sealWith(given.secretKeys);
    const serverEvents = new ServerEvents(store, metrics, options.isCommand);
    const { events } = serverEvents;
    const budgets = new Budgets(store, {
      observed: (budget) => metrics.budgetObserved.inc({ budget }),
      found: (caller, counters, result) => emitBudgetEvents(events, caller, counters, result),
      storeFailed: () => metrics.storeFailures.inc(),
      storeOverloaded: () => metrics.storeOverloads.inc(),
    });
    const secret = new DeploymentSecret(store);
    const [suspensions, keys, signOuts] = await Promise.all([
      Suspensions.open(store, () => assembly?.gateway.stopSuspended()),
      IssuedKeys.open(store),
      EndedSignIns.open(store, "console-sign-outs"),
      budgets.watchChanges(),
      secret.use((store.shared ? given : config).secretKeys),
    ]);
    audit.begin(chainPartsFor(config, store, secret, options));
    const results = new ResultStore(store, () => assembly?.config ?? config);
    assembly = new Assembly(
      store,
      secret,
      results,
      {
        budgets,
        labels: new Labels(store.meter),
        keys,
        keyUses: new KeyUses(store),
        suspensions,
        signOuts,
        rounds: new RoundStore(store),
        jobs,
        kept: new KeptResults(store.bus, results, jobs),
        metrics,
        history: new HistoryWriter(store),
        recentCalls: new RecentCalls(store),
        events,
        tracer: options.tracer,
      },
      serverEvents,
      config,
      lock,
      audit,
      await signInServiceFor(config, store, suspensions),
      await approvalsFor(config, store, secret, { events, audit: () => assembly?.audit ?? audit }, options),
      options,
    );
    serverEvents.configure(assembly.gateway.context, assembly.upstreams.all);
    return assembly;
  }

  /** The routes for people and for OAuth. They are loaded when first asked for. */
  pages(): Promise<Pages> {
    const { signIn, secret, options } = this;
    const { context } = this.gateway;
    const { secretKeys } = context.config;
    this.#pages ??= import("../signin/portal/routes.ts").then(({ pagesFor }) =>
      pagesFor(context, {
        signIn,
        secretKeys: secretKeys.length > 0 ? secretKeys : [secret.for("pages")],
        history: this.store.history,
        servesMcp: options.pagesOrigin === undefined,
      }),
    );
    return this.#pages;
  }

  get droppedAuditLines(): number {
    return this.#auditLinesLost + this.audit.dropped;
  }

  /** Nothing in here can fail, which is what makes a reload all or nothing. */
  #apply(authenticator: Authenticator, policy: Policy): GatewayContext {
    const { config, services, caches } = this;
    memory.limit = config.limits.memory ?? availableMemory();
    const { accounts } = this.upstreams;
    accounts.configure(config, this.options.isCommand);
    this.#pages = undefined;
    this.upstreams.configure(this.#withSandbox(config));
    caches.sync();
    if (!this.options.isCommand && Object.values(config.upstreams).some(({ mirror }) => mirror)) {
      // Required, not imported, so that a config with no mirror never loads this.
      const { Mirrors }: typeof import("../gateway/mirror/mirrors.ts") = require("../gateway/mirror/mirrors.ts");
      this.#mirrors ??= new Mirrors(this.upstreams, services.metrics);
    }
    this.#mirrors?.configure(config.upstreams);
    services.budgets.configure(config);
    services.labels.configure(config);
    services.history.config = config.history;
    this.tasks.mayHaveHandles ||= Object.values(config.upstreams).some(detachesCalls);
    services.kept.mayHaveHandles ||= Object.values(config.upstreams).some((each) => cutsResults(config.results, each));
    this.store.renewCredentials(config.redis);
    // `withSecretKeys` has searched a data folder for missing keys.
    if (this.store.shared && config.secretKeys.length > 0)
      logIfKeyIsMissing(this.store.records, () => this.config.secretKeys);
    // A series that starts at 0 lets an alert see the first refusal.
    for (const { name } of config.budgets) services.metrics.budgetRefusals.inc({ budget: name }, 0);
    return {
      ...services,
      config,
      accounts,
      signer: this.#signer,
      tasks: this.tasks,
      mirrors: this.#mirrors,
      approvals: this.approvals,
      authenticator,
      policy,
      catalog: new Catalog(caches, config, this.lock),
      audit: () => this.audit,
      pagesOrigin: () => this.options.pagesOrigin?.(),
    };
  }

  /** Validate, build, swap, retire. If it rejects, nothing has changed. */
  async reload(given: Config): Promise<void> {
    const config = await withSecretKeys(given);
    const lock = await lockFor(config);
    await checkConfinement(config);
    this.signInService ??= await signInServiceFor(config, this.store, this.services.suspensions);
    this.approvals ??= await approvalsFor(config, this.store, this.secret, this.gateway.context, this.options);
    const signIn = this.signInService?.contextFor(config, () => this.audit);
    const authenticator = new Authenticator(
      config,
      this.gateway.context.authenticator,
      signIn?.accessTokens,
      this.services.keys,
    );
    const policy = new Policy(config.access);
    const oldAudit = this.audit;
    const keepsAudit = Bun.deepEquals(config.audit, this.config.audit);
    const audit = keepsAudit ? oldAudit : new Audit(config.audit, () => this.secret.for("digests"));
    await this.secret.use((this.store.shared ? given : config).secretKeys);
    const changes = configChanges(this.config, config);
    // In the log that was in force, so that a reload which turns it off is its last line.
    if (changes && oldAudit.isOn) oldAudit.securityEvent("config_reloaded", changes);
    this.audit = audit;
    if (!keepsAudit) audit.begin(chainPartsFor(config, this.store, this.secret, this.options), oldAudit);
    if (changes && !oldAudit.isOn) audit.securityEvent("config_reloaded", changes);
    const listsMayDiffer = !Bun.deepEquals(listSettings(config, lock), listSettings(this.config, this.lock));
    this.store.bus.sealWith(given.secretKeys);
    this.config = config;
    this.lock = lock;
    this.signIn = signIn;
    this.gateway.reload(this.#apply(authenticator, policy), listsMayDiffer);
    this.serverEvents.configure(this.gateway.context, this.upstreams.all);
    if (this.audit === oldAudit) return;
    this.#auditLinesLost += oldAudit.dropped;
    await oldAudit.close();
  }

  /** Upstreams close first, so that the calls which they fail are still refunded and recorded. */
  async close(): Promise<void> {
    const { budgets, keys, keyUses, suspensions, signOuts, tracer } = this.services;
    this.serverEvents.stopWatching();
    await this.tasks.close();
    this.caches.close();
    await Promise.all([this.#mirrors?.close(), this.upstreams.close()]);
    suspensions.close();
    signOuts.close();
    this.approvals?.close();
    this.services.recentCalls.close();
    keys.close();
    await this.secret.close();
    this.services.jobs.close();
    await this.signInService?.close();
    await Promise.all([this.results.close(), budgets.close(), keyUses.close(), this.services.history.close()]);
    const closeStore = () => this.store.close();
    await Promise.all([Promise.all([this.serverEvents.close(), this.audit.close()]).then(closeStore), tracer?.close()]);
  }
}
