export type Env = Record<string, string | undefined>;

export interface TracingSettings {
  protocol: "http/protobuf" | "http/json";
  url: string;
  /** Lists of `key=value`, the general one first. */
  headers: (string | undefined)[];
  timeoutMillis: number | undefined;
  serviceName: string | undefined;
  resourceAttributes: string | undefined;
  sampler: { parentBased: boolean; ratio: number };
  batch: {
    scheduledDelayMillis: number | undefined;
    exportTimeoutMillis: number | undefined;
    maxQueueSize: number | undefined;
    maxExportBatchSize: number | undefined;
  };
}

/** The OpenTelemetry specification takes an empty variable for an unset one. */
function text(env: Env, name: string): string | undefined {
  return env[name]?.trim() || undefined;
}

function number(env: Env, name: string, max = 2 ** 31 - 1): number | undefined {
  const value = text(env, name);
  if (value === undefined) return undefined;
  if (Number(value) >= 0 && Number(value) <= max) return Number(value);
  throw new Error(`${name} must be a number from 0 to ${max}, not "${value}"`);
}

/** The name of an exporter's setting: the one for traces if it is set, or else the one for all signals. */
function otlpVariable(env: Env, setting: string): string {
  const specific = `OTEL_EXPORTER_OTLP_TRACES_${setting}`;
  return text(env, specific) ? specific : `OTEL_EXPORTER_OTLP_${setting}`;
}

function readProtocol(env: Env): TracingSettings["protocol"] {
  const name = otlpVariable(env, "PROTOCOL");
  const protocol = text(env, name)?.toLowerCase() ?? "http/protobuf";
  if (protocol === "http/protobuf" || protocol === "http/json") return protocol;
  throw new Error(
    `${name}=${protocol} is not supported: use http/protobuf or http/json, and the collector's HTTP port (usually 4318)`,
  );
}

function readUrl(env: Env): string {
  const name = otlpVariable(env, "ENDPOINT");
  const url = URL.parse(text(env, name) ?? "http://localhost:4318");
  if (url?.protocol !== "http:" && url?.protocol !== "https:") throw new Error(`${name} must be an http(s) URL`);
  if (!name.includes("TRACES")) url.pathname = `${url.pathname.replace(/\/$/, "")}/v1/traces`;
  return url.href;
}

function readSampler(env: Env): TracingSettings["sampler"] {
  const name = text(env, "OTEL_TRACES_SAMPLER")?.toLowerCase() ?? "parentbased_always_on";
  const root = name.replace(/^parentbased_/, "");
  const parentBased = root !== name;
  if (root === "always_on") return { parentBased, ratio: 1 };
  if (root === "always_off") return { parentBased, ratio: 0 };
  if (root === "traceidratio") return { parentBased, ratio: number(env, "OTEL_TRACES_SAMPLER_ARG", 1) ?? 1 };
  throw new Error(
    `OTEL_TRACES_SAMPLER=${name} is not supported: use always_on, always_off or traceidratio, with or without parentbased_`,
  );
}

function isOn(env: Env): boolean {
  if (text(env, "OTEL_SDK_DISABLED")?.toLowerCase() === "true") return false;
  const setting = text(env, "OTEL_TRACES_EXPORTER")?.toLowerCase();
  if (setting === undefined) return text(env, otlpVariable(env, "ENDPOINT")) !== undefined;
  if (setting === "none") return false;
  if (setting.split(/\s*,\s*/).includes("otlp")) return true;
  throw new Error(`OTEL_TRACES_EXPORTER=${setting} is not supported: use otlp or none`);
}

/** What the standard variables ask for, or nothing when tracing is off. */
export function readTracingSettings(env: Env): TracingSettings | undefined {
  if (!isOn(env)) return undefined;
  return {
    protocol: readProtocol(env),
    url: readUrl(env),
    headers: [text(env, "OTEL_EXPORTER_OTLP_HEADERS"), text(env, "OTEL_EXPORTER_OTLP_TRACES_HEADERS")],
    timeoutMillis: number(env, otlpVariable(env, "TIMEOUT")) || undefined,
    serviceName: text(env, "OTEL_SERVICE_NAME"),
    resourceAttributes: text(env, "OTEL_RESOURCE_ATTRIBUTES"),
    sampler: readSampler(env),
    batch: {
      scheduledDelayMillis: number(env, "OTEL_BSP_SCHEDULE_DELAY"),
      exportTimeoutMillis: number(env, "OTEL_BSP_EXPORT_TIMEOUT") || undefined,
      maxQueueSize: number(env, "OTEL_BSP_MAX_QUEUE_SIZE") || undefined,
      maxExportBatchSize: number(env, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE") || undefined,
    },
  };
}
