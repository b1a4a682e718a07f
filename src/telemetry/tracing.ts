import { type Env, readTracingSettings } from "./tracing-settings.ts";
import type { Tracer } from "./tracing-types.ts";

export type { Span, Tracer } from "./tracing-types.ts";

/** A tracer, when the `OTEL_*` variables ask for one. Throws when they ask for something that cannot be done. */
export async function openTracing(env: Env): Promise<Tracer | undefined> {
  const settings = readTracingSettings(env);
  if (settings === undefined) return undefined;
  const { openOtlpTracer } = await import("./tracing-otlp.ts");
  return openOtlpTracer(settings);
}
