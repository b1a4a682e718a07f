import { z } from "zod";
import { address, amount, duration, size } from "./units.ts";

const text = z.string().min(1);
const texts = z.array(text);
const count = z.int().min(1);
const httpUrl = z.url({ protocol: /^https?$/ });

const toolSettings = z.strictObject({
  cost: amount.optional(),
  name: text.optional(),
  description: z.string().optional(),
  disabled: z.boolean().optional(),
  alwaysList: z.boolean().optional(),
  confirm: z.boolean().optional(),
});

const upstreamOAuth = z.strictObject({
  grant: z.enum(["client_credentials", "token_exchange"]).default("client_credentials"),
  tokenUrl: httpUrl,
  clientId: text,
  clientSecret: text,
  clientAuth: z.enum(["basic", "post"]).default("basic"),
  scopes: texts.default([]),
  audience: text.optional(),
  resource: text.optional(),
});

const upstream = z.strictObject({
  url: httpUrl.optional(),
  transport: z.enum(["auto", "http", "sse"]).default("auto"),
  protocol: z.enum(["auto", "modern", "legacy"]).default("auto"),
  headers: z.record(z.string(), z.string()).default({}),
  forwardHeaders: texts.default([]),
  oauth: upstreamOAuth.optional(),
  ca: text.optional(),
  endpointPrefix: text.optional(),
  command: text.optional(),
  args: z.array(z.string()).default([]),
  env: z.record(z.string(), z.string()).default({}),
  cwd: text.optional(),
  connectTimeout: duration.prefault("30s"),
  idleTimeout: duration.prefault("60s"),
  timeout: duration.prefault("10m"),
  refresh: duration.prefault("5m"),
  sessions: z.enum(["per-caller", "shared", "sticky"]).optional(),
  maxSessions: count.optional(),
  sessionIdleTimeout: duration.prefault("10m"),
  breaker: z.strictObject({ failures: count.default(8), cooldown: duration.prefault("2s") }).prefault({}),
  roots: z.boolean().default(false),
  prefix: z.boolean().default(true),
  required: z.boolean().default(false),
  disabled: z.boolean().default(false),
  cost: amount.prefault(1),
  includeTools: texts.optional(),
  excludeTools: texts.default([]),
  tools: z.record(z.string(), toolSettings).default({}),
});

const apiKey = z.strictObject({
  caller: text,
  key: text.optional(),
  sha256: text.optional(),
  groups: texts.default([]),
  claims: z.record(z.string(), z.unknown()).default({}),
});

const issuer = z.strictObject({
  name: text.default("jwt"),
  issuer: text,
  audience: z.union([text, texts.min(1)]).optional(),
  jwksUrl: httpUrl.optional(),
  callerClaim: text.default("sub"),
  groupsClaim: text.default("groups"),
  scopes: texts.default([]),
  advertise: z.boolean().default(true),
  ca: text.optional(),
  headers: z.record(z.string(), z.string()).default({}),
});

const audience = { callers: texts.optional(), groups: texts.optional() };

const accessRule = z.strictObject({
  ...audience,
  allow: texts.optional(),
  deny: texts.optional(),
  when: text.optional(),
});

const allowance = { calls: z.int().min(0).optional(), spend: amount.optional(), concurrent: z.int().min(0).optional() };

const budget = z.strictObject({
  name: text,
  ...allowance,
  per: duration.optional(),
  resets: z.enum(["day", "week", "month"]).optional(),
  match: texts.optional(),
  ...audience,
  scope: z.enum(["caller", "group", "all"]).default("caller"),
  overrides: z.array(z.strictObject({ ...audience, ...allowance })).default([]),
  onStoreFailure: z.enum(["local", "allow", "deny"]).default("local"),
  mode: z.enum(["enforce", "observe"]).default("enforce"),
  warnAt: z.number().gt(0).max(1).optional(),
});

const redis = z.strictObject({
  url: z.url({ protocol: /^rediss?$/ }).optional(),
  prefix: text.default("switchyard"),
  username: text.optional(),
  password: text.optional(),
  tls: z
    .strictObject({ ca: text.optional(), cert: text.optional(), key: text.optional(), servername: text.optional() })
    .optional(),
  sentinel: z
    .strictObject({ name: text, nodes: z.array(address).min(1), username: text.optional(), password: text.optional() })
    .optional(),
  cluster: z.strictObject({ nodes: z.array(address).min(1) }).optional(),
  timeout: duration.prefault("500ms"),
});

const limits = z.strictObject({
  requestSize: size.prefault("32MiB"),
  resultSize: size.prefault("128MiB"),
  jsonDepth: count.default(256),
  batchLength: count.default(100),
  catalogSize: count.default(20_000),
  calls: count.default(10_000),
  streams: count.default(10_000),
  streamBuffer: size.prefault("4MiB"),
  sessions: count.default(50_000),
  sessionTimeout: duration.prefault("24h"),
  subscriptions: count.default(1000),
  parkedCalls: count.default(1000),
  questionTimeout: duration.prefault("10m"),
  rounds: count.default(20),
});

export const configSchema = z.strictObject({
  $schema: z.string().optional(),
  listen: address.prefault("127.0.0.1:8080"),
  publicUrl: httpUrl.optional(),
  allowedHosts: texts.default([]),
  allowedOrigins: texts.default([]),
  admin: z.strictObject({ listen: address.prefault("127.0.0.1:9090"), token: text.optional() }).prefault({}),
  redis: redis.prefault({}),
  include: texts.default([]),
  upstreams: z.record(z.string(), upstream).default({}),
  names: z.strictObject({ maxLength: z.int().min(16).max(128).default(64) }).prefault({}),
  auth: z
    .strictObject({
      anonymous: z.boolean().default(false),
      keys: z.array(apiKey).default([]),
      jwt: z.array(issuer).default([]),
    })
    .optional(),
  access: z.array(accessRule).optional(),
  budgets: z.array(budget).default([]),
  loop: z
    .strictObject({ repeats: count.default(5), within: duration.prefault("5m"), match: texts.optional() })
    .optional(),
  toolSearch: z.strictObject({ above: z.int().min(0) }).optional(),
  lock: z.strictObject({ file: text, onDrift: z.enum(["block", "warn"]).default("block") }).optional(),
  audit: z
    .strictObject({
      file: z.union([text, z.literal(false)]).default("-"),
      arguments: z.enum(["digest", "full", "none"]).default("digest"),
      redact: texts.default([]),
    })
    .prefault({}),
  log: z.strictObject({ level: z.enum(["debug", "info", "warn", "error"]).default("info") }).prefault({}),
  limits: limits.prefault({}),
  startupTimeout: duration.prefault("5s"),
  shutdownDelay: duration.prefault("3s"),
  shutdownGrace: duration.prefault("25s"),
});

export type Config = z.output<typeof configSchema>;
export type UpstreamConfig = z.output<typeof upstream>;
export type ToolSettings = z.output<typeof toolSettings>;
export type UpstreamOAuthConfig = z.output<typeof upstreamOAuth>;
export type IssuerConfig = z.output<typeof issuer>;
export type AccessRule = z.output<typeof accessRule>;
export type BudgetConfig = z.output<typeof budget>;
export type RedisConfig = z.output<typeof redis>;
export type Limits = z.output<typeof limits>;
