import type { Metric } from "prom-client";
// Its index would also load OpenTelemetry's API and Node's http, zlib and cluster, which take megabytes.
import Counter from "prom-client/lib/counter.js";
import Gauge from "prom-client/lib/gauge.js";
import Registry from "prom-client/lib/registry.js";
import { MICROS } from "../config/units.ts";
import type { Outcome } from "../protocol/refusal.ts";
import { SWITCHYARD } from "../protocol/versions.ts";

type Labels = Record<string, string>;
type Sample = [labels: Labels, value: number];

/** In seconds. The stored traffic counts by these too, so a change needs a new version of it. */
export const DURATION_BUCKETS = [
  0.001,
  0.005,
  0.01,
  0.025,
  0.05,
  0.1,
  0.25,
  0.5,
  1,
  2.5,
  5,
  10,
  30,
  60,
  180,
  600,
  Infinity,
];
const BUCKET_LABELS = DURATION_BUCKETS.map((bound) => ({ le: Number.isFinite(bound) ? bound : "+Inf" }));
// Upstreams choose tool names, and one that keeps inventing them must not grow the registry for ever.
/** @limit Series of `switchyard_tool_calls_total` | Further tools count under an empty `tool` label */
const MAX_TOOL_SERIES = 50_000;

/** A count that costs one addition on the call path. prom-client, which hashes labels each time, reads it at a scrape. */
interface Series {
  labels: Labels;
  value: number;
}

class SeriesMap {
  readonly #byKey = new Map<string, Map<string, Series>>();
  size = 0;

  find(key: string, subkey: string): Series | undefined {
    return this.#byKey.get(key)?.get(subkey);
  }

  add(key: string, subkey: string, labels: Labels): Series {
    const series = { labels, value: 0 };
    this.#byKey.set(key, (this.#byKey.get(key) ?? new Map()).set(subkey, series));
    this.size++;
    return series;
  }

  *samples(unit = 1): Generator<Sample> {
    for (const group of this.#byKey.values())
      for (const { labels, value } of group.values()) yield [labels, value / unit];
  }
}

const noSeries = (): SeriesMap => new SeriesMap();

/** Its series are many. The registry escapes `sharedLabels` once for each object, and `labels` at every scrape. */
class ToolCalls extends SeriesMap {
  readonly name = "switchyard_tool_calls_total";
  readonly help =
    "Tool calls, refused ones too, by the outcome of their audit line. Each round of questions counts. `tool` is empty for a name that is in no list, and `upstream` is switchyard for built-in tools.";
  readonly type = "counter";
  readonly labelNames = ["upstream", "tool", "outcome"];

  get() {
    const { name, help, type } = this;
    return { name, help, type, values: this.samples().map(([sharedLabels, value]) => ({ sharedLabels, value })) };
  }
}

/** A histogram for the registry to read, since prom-client's own cannot be filled at a scrape. */
class Durations {
  readonly name = "switchyard_tool_call_duration_seconds";
  readonly help = "Time from a tool call's arrival to its reply.";
  readonly type = "histogram";
  readonly labelNames = ["upstream"];
  readonly byUpstream = new Map<string, { sum: number; counts: number[] }>();

  observe(upstream: string, seconds: number): void {
    const series = this.byUpstream.getOrInsertComputed(upstream, noDurations);
    let bucket = 0;
    while (seconds > (DURATION_BUCKETS[bucket] as number)) bucket++;
    series.sum += seconds;
    series.counts[bucket] = (series.counts[bucket] ?? 0) + 1;
  }

  get() {
    const { name, help, type } = this;
    const values = [...this.byUpstream].flatMap(([upstream, { sum, counts }]) => {
      const sharedLabels = { upstream };
      let count = 0;
      const buckets = BUCKET_LABELS.map((labels, index) => {
        count += counts[index] ?? 0;
        return { metricName: `${name}_bucket`, labels, sharedLabels, value: count };
      });
      return [
        ...buckets,
        { metricName: `${name}_sum`, sharedLabels, value: sum },
        { metricName: `${name}_count`, sharedLabels, value: count },
      ];
    });
    return { name, help, type, values };
  }
}

const noDurations = () => ({ sum: 0, counts: DURATION_BUCKETS.map(() => 0) });

/** Every metric's name starts with `switchyard_`, and no label takes a value that a caller can choose. */
export class Metrics {
  readonly registry = new Registry();
  readonly #calls = new ToolCalls();
  readonly #costs = new SeriesMap();
  readonly #clientRequests = new SeriesMap();
  readonly #upstreamRequests = new Map<string, SeriesMap>();

  readonly #durations = new Durations();
  readonly budgetRefusals = this.#counter("budget_refusals_total", "Calls that a budget refused.", ["budget"]);
  readonly budgetObserved = this.#counter(
    "budget_observed_total",
    "Calls that a budget in observe mode would have refused.",
    ["budget"],
  );
  readonly rejections = this.#counter(
    "http_rejections_total",
    "HTTP requests turned away before they became calls. `reason` names a credential (such as unknown_key, expired_token), the request (host, origin, malformed, too_large) or our side (overloaded, store_down, internal).",
    ["reason"],
  );
  readonly storeFailures = this.#counter(
    "store_failures_total",
    "Budget checks that Redis did not answer, or refused.",
    [],
  );
  readonly storeOverloads = this.#counter("store_overloads_total", "Calls refused because Redis was behind.", []);
  readonly mirrorCalls = this.#counter(
    "mirror_calls_total",
    "Calls repeated at a mirror's candidate. `result` is same, different, or failed where it gave no answer.",
    ["upstream", "result"],
  );
  readonly mirrorSkips = this.#counter(
    "mirror_skipped_total",
    "Calls of mirrored tools that were not repeated: too large, too many, or without a plain answer.",
    ["upstream"],
  );
  readonly hookRequests = this.#counter(
    "hook_requests_total",
    "Questions to hooks, in observe mode too. `stage` is call or result, and `result` is allow, change, ask, deny or failed.",
    ["hook", "stage", "result"],
  );
  readonly redactions = this.#counter("redactions_total", "Matches that were redacted.", ["upstream", "rule"]);
  readonly notifications = this.#counter(
    "notifications_total",
    "Attempts to post an event. `receiver` is such as notify[0], and `result` is delivered, retried or dropped.",
    ["receiver", "event", "result"],
  );
  readonly reloads = this.#counter("config_reloads_total", "Attempts to reload the config, by success or failure.", [
    "result",
  ]);

  constructor() {
    this.registry.registerMetric(this.#durations as unknown as Metric);
    this.registry.registerMetric(this.#calls as unknown as Metric);
    this.counter("cost_total", "Cost charged, net of refunds.", ["upstream"], () => this.#costs.samples(MICROS));
    this.counter(
      "client_requests_total",
      "Requests from clients, by what they speak: `transport` is http, sse or stdio, and `era` is modern for 2026-07-28, else legacy.",
      ["transport", "era", "version"],
      () => this.#clientRequests.samples(),
    );
    this.counter(
      "upstream_requests_total",
      "Calls relayed to upstreams, by what they speak.",
      ["upstream", "transport", "era"],
      () => this.#upstreamRequests.values().flatMap((all) => all.samples()),
    );
    // Of prom-client's default figures, those for the heap, handles and collections are empty or wrong under Bun.
    this.counter("process_cpu_seconds_total", "CPU time used, without that of stdio servers.", [], () => {
      const { user, system } = process.cpuUsage();
      return [[{}, (user + system) / 1e6]];
    });
    this.value("process_resident_memory_bytes", "Resident memory, without that of stdio servers.", () =>
      process.memoryUsage.rss(),
    );
    this.gauge("build_info", "Always 1.", ["version", "bun"], () => [
      [{ version: SWITCHYARD.version, bun: Bun.version }, 1],
    ]);
    for (const result of ["success", "failure"]) this.reloads.inc({ result }, 0);
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `switchyard_${name}`, help, labelNames, registers: [this.registry] });
  }

  #sampled(
    Kind: typeof Counter | typeof Gauge,
    name: string,
    help: string,
    labelNames: string[],
    read: () => Iterable<Sample>,
  ): void {
    const collect = (): void => {
      metric.reset();
      for (const [labels, value] of read()) metric.inc(labels, value);
    };
    const metric = new Kind({ name: `switchyard_${name}`, help, labelNames, registers: [this.registry], collect });
  }

  /** A counter that is read at each scrape. */
  counter(name: string, help: string, labelNames: string[], read: () => Iterable<Sample>): void {
    this.#sampled(Counter, name, help, labelNames, read);
  }

  /** A gauge that is read at each scrape. */
  gauge(name: string, help: string, labelNames: string[], read: () => Iterable<Sample>): void {
    this.#sampled(Gauge, name, help, labelNames, read);
  }

  value(name: string, help: string, read: () => number | boolean): void {
    this.gauge(name, help, [], () => [[{}, Number(read())]]);
  }

  /** For each upstream, the seconds of its tool calls so far, and their number in each of `DURATION_BUCKETS`. */
  get durations(): ReadonlyMap<string, { sum: number; counts: readonly number[] }> {
    return this.#durations.byUpstream;
  }

  toolCalls(): Iterable<Sample> {
    return this.#calls.samples();
  }

  /** `id` is `<upstream>/<tool>`. A name that is in no list counts with empty labels. */
  toolCall(id: string, upstream: string, tool: string, outcome: Outcome, seconds: number): void {
    let series = this.#calls.find(id, outcome);
    if (!series && this.#calls.size < MAX_TOOL_SERIES)
      series = this.#calls.add(id, outcome, { upstream, tool, outcome });
    series ??=
      this.#calls.find(`${upstream}/`, outcome) ??
      this.#calls.add(`${upstream}/`, outcome, { upstream, tool: "", outcome });
    series.value++;
    this.#durations.observe(upstream, seconds);
  }

  charged(upstream: string, micros: number): void {
    (this.#costs.find(upstream, "") ?? this.#costs.add(upstream, "", { upstream })).value += micros;
  }

  clientRequest(transport: string, era: string, version: string): void {
    (
      this.#clientRequests.find(transport, version) ??
      this.#clientRequests.add(transport, version, { transport, era, version })
    ).value++;
  }

  upstreamRequest(upstream: string, transport: string, era: string): void {
    const all = this.#upstreamRequests.getOrInsertComputed(upstream, noSeries);
    (all.find(transport, era) ?? all.add(transport, era, { upstream, transport, era })).value++;
  }
}
