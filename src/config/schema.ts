import { z } from "zod";
import { address, amount, delay, period, size, timeout } from "./units.ts";

const text = z.string().min(1);
const texts = z.array(text);
const count = z.int().min(1);
const flag = z.boolean();
const textMap = z.record(z.string(), z.string());
const httpUrl = z.url({ protocol: /^https?$/, error: "expected a URL that starts with http:// or https://" });

/** The keys of an upstream that fit only one of its two kinds. */
export const URL_KEYS = ["transport", "headers", "forwardHeaders", "oauth", "ca", "endpointPrefix"] as const;
export const COMMAND_KEYS = ["args", "env", "cwd"] as const;

const PROTOCOL_HEADER =
  /^(connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|accept|accept-encoding|last-event-id|(content|mcp|proxy)-.*)$/i;

/** True for a header that belongs to one hop (RFC 9110, section 7.6.1) or to MCP's own transports. */
export const isProtocolHeader = (name: string) => PROTOCOL_HEADER.test(name);

const toolSettings = z.strictObject({
  cost: amount.optional().describe("What one call costs, in place of the upstream's cost."),
  name: text.optional().describe("A new name for the tool. Only under an exact name, not a pattern."),
  description: z.string().optional().describe("Replaces the description that models read."),
  disabled: flag.optional().describe("Hides the tool and refuses calls to it."),
  alwaysList: flag.optional().describe("Keeps the tool in the short list when tool search is on."),
  confirm: flag.optional().describe("Asks the user before each call runs."),
});

const upstreamOAuth = z.strictObject({
  grant: z
    .enum(["client_credentials", "token_exchange"])
    .default("client_credentials")
    .describe("One token for all callers, or one traded for each caller's own (RFC 8693), which needs auth.jwt."),
  tokenUrl: httpUrl.describe("The token endpoint of the authorization server."),
  clientId: text.describe("Switchyard's client id there."),
  clientSecret: text.describe("Switchyard's client secret there."),
  clientAuth: z.enum(["basic", "post"]).default("basic").describe("Sends the secret in a header, or in the form."),
  scopes: texts.default([]).describe("The scopes to ask for."),
  audience: text.optional().describe("The audience parameter of the token request."),
  resource: text.optional().describe("The resource parameter of the token request (RFC 8707)."),
});

const breaker = z.strictObject({
  failures: count.default(8).describe("After this many failures in a row, calls fail at once."),
  cooldown: timeout.prefault("2s").describe("The time between trial calls while calls fail at once."),
});

export const upstreamSchema = z.strictObject({
  url: httpUrl.optional().describe("The server's address. A user and password in it become a Basic header."),
  transport: z.enum(["auto", "http", "sse"]).default("auto").describe("Streamable HTTP or HTTP+SSE; auto probes."),
  protocol: z
    .enum(["auto", "modern", "legacy"])
    .default("auto")
    .describe("Revision 2026-07-28 (modern) or an earlier one (legacy); auto probes."),
  headers: textMap.default({}).describe("Headers sent with every request. Host may be one."),
  forwardHeaders: texts.default([]).describe("Headers copied from the caller's request. No others are."),
  oauth: upstreamOAuth.optional().describe("Gets a bearer token for the upstream from an authorization server."),
  ca: text.optional().describe("PEM certificates to trust for this upstream."),
  endpointPrefix: text
    .regex(/^\//, { error: "expected a path that starts with /, such as /crm" })
    .optional()
    .describe("Put before the path of an SSE endpoint event, for a server behind a prefix-stripping ingress."),
  command: text.optional().describe("The program of a stdio server. It is run without a shell."),
  args: z.array(z.string()).default([]).describe("The command's arguments."),
  env: textMap.default({}).describe("The command's environment, on top of a minimal base."),
  cwd: text.optional().describe("The command's working directory. Without it, Switchyard's own."),
  connectTimeout: timeout.prefault("30s").describe("Bounds the start, the probe and the handshake."),
  idleTimeout: timeout.prefault("60s").describe("How long a call may be silent. Progress restarts it."),
  timeout: timeout.prefault("10m").describe("How long a call may take in all."),
  refresh: timeout.prefault("5m").describe("The longest time between catalog fetches."),
  sessions: z
    .enum(["per-caller", "shared", "sticky"])
    .optional()
    .describe("Who shares a legacy session. Without it, per-caller for a url and shared for a command."),
  maxSessions: count.optional().describe("Sessions on each replica. Without it, 1000 for a url and 32 for a command."),
  sessionIdleTimeout: timeout.prefault("10m").describe("An unused legacy session is closed after this long."),
  breaker: breaker.prefault({}).describe("Fails calls fast while the upstream keeps failing."),
  roots: flag.default(false).describe("Lets a legacy session declare roots, which can widen what a server exposes."),
  prefix: flag.default(true).describe("Puts the upstream's name before its names and URIs. False keeps them."),
  required: flag.default(false).describe("Makes readiness follow this upstream."),
  disabled: flag.default(false).describe("Leaves the upstream out. Its other keys are not read."),
  cost: amount.prefault(1).describe("What one call costs against spend budgets, with up to six decimal places."),
  includeTools: texts.optional().describe("Patterns of the only tools to serve, by the upstream's own names."),
  excludeTools: texts.default([]).describe("Patterns of tools to leave out, by the upstream's own names."),
  tools: z.record(z.string(), toolSettings).default({}).describe("Settings by the tool's own name, or by pattern."),
});

const apiKey = z.strictObject({
  caller: text.describe("Who holds the key. A caller may have several keys."),
  key: text.optional().describe("The key itself."),
  sha256: z
    .string()
    .regex(/^[0-9a-fA-F]{64}$/, { error: "expected 64 hex digits, the SHA-256 of the key; `switchyard key` makes one" })
    .toLowerCase()
    .optional()
    .describe("The key's SHA-256 in hex, in place of the key."),
  groups: texts.default([]).describe("The caller's groups, for access rules and budgets."),
  claims: z.record(z.string(), z.unknown()).default({}).describe("Values that conditions read as caller.claims."),
});

const issuer = z.strictObject({
  name: text.default("jwt").describe("The first part of its callers' ids, before the colon."),
  issuer: text.describe("The exact iss of its tokens."),
  audience: z
    .union([text, texts.min(1)], { error: "expected text, or a list of texts" })
    .optional()
    .describe("The aud to accept, or a list of them. Without it, publicUrl followed by /mcp."),
  jwksUrl: httpUrl.optional().describe("Where its keys are. Without it, found by discovery."),
  callerClaim: text.default("sub").describe("The claim that names the caller."),
  groupsClaim: text.default("groups").describe("The claim that lists the caller's groups."),
  scopes: texts.default([]).describe("Scopes that every token must have."),
  advertise: flag.default(true).describe("Lists the issuer in the RFC 9728 metadata. Turn it off for Kubernetes."),
  ca: text.optional().describe("PEM certificates to trust when fetching discovery and keys."),
  headers: textMap.default({}).describe("Headers sent when fetching discovery and keys."),
});

const auth = z.strictObject({
  anonymous: flag.default(false).describe("Admits callers with no credential, as the caller anonymous."),
  keys: z.array(apiKey).default([]).describe("API keys."),
  jwt: z.array(issuer).default([]).describe("Issuers whose tokens are accepted."),
});

const audience = {
  callers: texts.optional().describe("Patterns of the callers that this applies to."),
  groups: texts.optional().describe("The groups that this applies to."),
};

const accessRule = z.strictObject({
  ...audience,
  allow: texts.optional().describe("Patterns of the ids to allow."),
  deny: texts.optional().describe("Patterns of the ids to deny. Deny wins."),
  when: text.optional().describe("A CEL condition on args and caller. An error in it never grants, and always denies."),
});

const allowance = {
  calls: z.int().min(0).optional().describe("The number of calls in a period."),
  spend: amount.optional().describe("The sum of costs in a period."),
  concurrent: z.int().min(0).optional().describe("The number of calls in flight."),
};

const budget = z.strictObject({
  name: text.describe("Names the budget in refusals, metrics and the store."),
  ...allowance,
  per: period.optional().describe("The period as a sliding window, up to 366d."),
  resets: z.enum(["day", "week", "month"]).optional().describe("The period by the UTC calendar."),
  match: texts.optional().describe("Patterns of the ids that count. Without it, all tool calls."),
  ...audience,
  scope: z
    .enum(["caller", "group", "all"])
    .default("caller")
    .describe("One count for each caller, for each listed group, or for all together."),
  overrides: z
    .array(z.strictObject({ ...audience, ...allowance }))
    .default([])
    .describe("Other limits for some callers or groups, in the budget's own unit."),
  onStoreFailure: z
    .enum(["local", "allow", "deny"])
    .default("local")
    .describe("While Redis is down: count on each replica, allow all, or refuse all."),
  mode: z
    .enum(["enforce", "observe"])
    .default("enforce")
    .describe("With observe, the budget counts but never refuses."),
  warnAt: z.number().gt(0).max(1).optional().describe("The fraction of the limit at which a result carries a notice."),
});

const redisTls = z.strictObject({
  ca: text.optional().describe("PEM certificates to trust."),
  cert: text.optional().describe("The PEM client certificate."),
  key: text.optional().describe("The PEM key of the client certificate."),
  servername: text.optional().describe("The name to expect in the server's certificate."),
});

const sentinel = z.strictObject({
  name: text.describe("The name of the monitored master."),
  nodes: z.array(address).min(1).describe("The sentinels, each as host:port."),
  username: text.optional().describe("The ACL user on the sentinels."),
  password: text.optional().describe("The password on the sentinels."),
});

const redis = z.strictObject({
  url: z
    .url({ protocol: /^rediss?$/, hostname: /./, error: "expected a URL that starts with redis:// or rediss://" })
    .optional()
    .describe("The address of a single server; rediss:// for TLS."),
  prefix: text
    .regex(/^[^{}]*$/, { error: "cannot hold { or }, which Redis Cluster reads as a hash tag" })
    .default("switchyard")
    .describe("Starts every key. Give each deployment that shares a Redis its own."),
  username: text.optional().describe("The ACL user."),
  password: text.optional().describe("The password."),
  tls: redisTls.optional().describe("Connects with TLS."),
  sentinel: sentinel.optional().describe("Finds the master through Sentinel, in place of url."),
  cluster: z
    .strictObject({ nodes: z.array(address).min(1).describe("Some nodes of the cluster, each as host:port.") })
    .optional()
    .describe("Connects to Redis Cluster, in place of url."),
  timeout: timeout.prefault("500ms").describe("How long one command may take."),
});

const limits = z.strictObject({
  requestSize: size.prefault("32MiB").describe("The largest request body."),
  resultSize: size.prefault("128MiB").describe("The largest message from an upstream."),
  jsonDepth: count.default(256).describe("The deepest nesting of JSON."),
  batchLength: count.default(100).describe("Messages in one batch."),
  catalogSize: count.default(20_000).describe("Items in each list of each upstream."),
  calls: count.default(10_000).describe("Calls in flight on each replica."),
  streams: count.default(10_000).describe("Open streams on each replica."),
  streamBuffer: size.prefault("4MiB").describe("Bytes queued for one slow reader."),
  sessions: count.default(50_000).describe("Legacy client sessions held on each replica."),
  sessionTimeout: timeout.prefault("24h").describe("How long an unused legacy client session lives."),
  subscriptions: count.default(1000).describe("Subscribed URIs on one client stream."),
  parkedCalls: count.default(1000).describe("Calls that wait for an answer, for each upstream and replica."),
  questionTimeout: timeout.prefault("10m").describe("The time to answer a question."),
  rounds: count.default(20).describe("Rounds of questions in one call."),
});

const admin = z.strictObject({
  listen: address.prefault("127.0.0.1:9090").describe("The admin port's host:port. A change needs a restart."),
  token: text.optional().describe("Off loopback, all but the probes and /metrics need this token."),
});

const names = z.strictObject({
  maxLength: z.int().min(16).max(128).default(64).describe("The longest name. A longer one is cut and gets a hash."),
});

const loop = z.strictObject({
  repeats: count.default(5).describe("Identical calls with identical results that run before the next is refused."),
  within: timeout.prefault("5m").describe("A call is a repeat only this soon after the last."),
  match: texts.optional().describe("Patterns of the ids to watch. Without it, all tool calls."),
});

const toolSearch = z.strictObject({
  above: z.int().min(0).describe("A caller who may see more tools than this gets a short list and a search tool."),
});

const lock = z.strictObject({
  file: text.describe("The file that `switchyard lock` writes."),
  onDrift: z.enum(["block", "warn"]).default("block").describe("Holds back a changed or new tool, or only reports it."),
});

const AUDIT_FILE = 'expected a path, "-" for stdout, or false for no audit log';

const audit = z.strictObject({
  file: z
    .union([text.refine((path) => !/^(true|on|yes|off|no|none|stdout)$/i.test(path), AUDIT_FILE), z.literal(false)], {
      error: AUDIT_FILE,
    })
    .default("-")
    .describe('Where the JSON lines go: a path, "-" for stdout, or false for nowhere.'),
  arguments: z.enum(["digest", "full", "none"]).default("digest").describe("How a call's arguments are recorded."),
  redact: texts.default([]).describe("Patterns of argument keys whose values are left out."),
});

const log = z.strictObject({
  level: z.enum(["debug", "info", "warn", "error"]).default("info").describe("The least severe level to write."),
});

export const configSchema = z.strictObject({
  $schema: z.string().optional().describe("The JSON Schema for editors. Switchyard does not read it."),
  listen: address.prefault("127.0.0.1:8080").describe("The MCP endpoint's host:port. A change needs a restart."),
  publicUrl: httpUrl.optional().describe("The address that clients use, with no /mcp, when behind an ingress."),
  allowedHosts: texts.default([]).describe("Host names to answer to, besides loopback and that of publicUrl."),
  allowedOrigins: texts.default([]).describe("Browser origins to accept, besides loopback and that of publicUrl."),
  admin: admin.prefault({}).describe("The port for probes, metrics and the status page."),
  redis: redis.prefault({}).describe("The store that replicas share; without it, memory."),
  include: texts.default([]).describe("Files whose servers are added: clients' own files, or native ones."),
  upstreams: z.record(z.string(), upstreamSchema).default({}).describe("The MCP servers, by name."),
  names: names.prefault({}).describe("How tools and prompts are named."),
  auth: auth.optional().describe("Who may connect. Without it, everyone, and only on loopback."),
  access: z.array(accessRule).optional().describe("Who may use what. Without it, everyone may use everything."),
  budgets: z.array(budget).default([]).describe("Limits on use. Every budget that matches a call applies."),
  loop: loop.optional().describe("Stops a caller that repeats one call and keeps getting the same result."),
  toolSearch: toolSearch.optional().describe("Replaces a long tool list by a search tool."),
  lock: lock.optional().describe("Pins the definitions of tools."),
  audit: audit.prefault({}).describe("One line for each call."),
  log: log.prefault({}).describe("The log, which goes to stderr."),
  limits: limits.prefault({}).describe("Bounds on sizes and counts."),
  startupTimeout: delay.prefault("5s").describe("Bounds the first attempt at the catalogs, before being ready."),
  shutdownDelay: delay.prefault("3s").describe("How long requests are still accepted after SIGTERM."),
  shutdownGrace: delay.prefault("25s").describe("How long calls in flight get to finish at shutdown."),
});

export type Config = z.output<typeof configSchema>;
export type UpstreamConfig = z.output<typeof upstreamSchema>;
export type ToolSettings = z.output<typeof toolSettings>;
export type UpstreamOAuthConfig = z.output<typeof upstreamOAuth>;
export type IssuerConfig = z.output<typeof issuer>;
export type AccessRule = z.output<typeof accessRule>;
export type BudgetConfig = z.output<typeof budget>;
export type RedisConfig = z.output<typeof redis>;
export type Limits = z.output<typeof limits>;
