import { z } from "zod";
import { scrub } from "../../../telemetry/redact.ts";
import { addCounts, type CallCounts, callsIn, TRAFFIC_RANGES, trafficFigures } from "../../../telemetry/traffic.ts";
import { HEALTH_STATES } from "../../../upstream/health.ts";
import { refreshHealth } from "../../upstream-checks.ts";
import { time } from "../fields.ts";
import { operation, serverOf } from "../operation.ts";

const figures = {
  calls: z.int().describe("Tool calls, with those that failed or were refused."),
  failed: z.int().describe("They got no result: the outcomes error, unavailable, timeout and outcome_unknown."),
  toolErrors: z.int().describe("Their result has isError."),
  refused: z.int().describe("Switchyard did not let them through."),
  meanMs: z.number().optional(),
  p50Ms: z.number().optional().describe("Like p95Ms, estimated from the buckets of the duration metric."),
  p95Ms: z.number().optional(),
};

export const getTraffic = operation({
  summary: "Show the tool calls, errors and latency of all replicas over time",
  method: "GET",
  path: "traffic",
  input: z.strictObject({
    range: z.enum(["1h", "24h", "7d"]).default("1h").describe("In steps of 1, 15 or 120 minutes."),
    upstream: z.string().optional().describe("Only this upstream."),
  }),
  output: z.object({
    stepMs: z.int(),
    total: z.object(figures),
    steps: z.array(z.object({ time, ...figures })).describe("Oldest first. The last one is still going on."),
    upstreams: z
      .array(z.object({ upstream: z.string(), ...figures, callsByStep: z.array(z.int()) }))
      .describe("Busiest first. A name that is in no list counts under an empty one."),
  }),
  changes: false,
  async run({ range, upstream: only }, context) {
    const { stepMs, steps: count } = TRAFFIC_RANGES[range];
    const total: CallCounts = [];
    const steps = [];
    const byUpstream = new Map<string, { sum: CallCounts; callsByStep: number[] }>();
    for await (const { time, counts } of serverOf(context).traffic.read(range)) {
      const ofStep: CallCounts = [];
      for (const [name, own] of counts) {
        if (name !== (only ?? name)) continue;
        const upstream = byUpstream.getOrInsertComputed(name, () => ({ sum: [], callsByStep: Array(count).fill(0) }));
        upstream.callsByStep[steps.length] = callsIn(own);
        addCounts(upstream.sum, own);
        addCounts(ofStep, own);
      }
      addCounts(total, ofStep);
      steps.push({ time: new Date(time).toISOString(), ...trafficFigures(ofStep) });
    }
    const upstreams = [...byUpstream].map(([upstream, { sum, callsByStep }]) => ({
      upstream,
      ...trafficFigures(sum),
      callsByStep,
    }));
    return { stepMs, total: trafficFigures(total), steps, upstreams: upstreams.sort((a, b) => b.calls - a.calls) };
  },
});

const replica = z.object({
  id: z.string(),
  host: z.string(),
  url: z.string().optional(),
  version: z.string(),
  startedAt: time,
  reportedAt: time,
  silent: z
    .boolean()
    .describe("It has missed three reports, so it has died or lost Redis, and the rest is out of date."),
  ready: z.boolean(),
  notReady: z.string().optional(),
  config: z.string().describe("Equal for replicas whose configs in force are, but for ports, dataDir and audit.file."),
  reloadProblem: z.string().optional(),
  upstreamsDown: z.array(z.string()).describe("Those that it finds down or failing."),
  callsPerSecond: z.number().describe("Like cpuPercent, over the last 5 seconds."),
  cpuPercent: z.number(),
  callsInFlight: z.int(),
  openStreams: z.int(),
  memoryBytes: z.int(),
  memoryLimitBytes: z.number(),
});

export const listReplicas = operation({
  summary: "List the replicas, with their version, readiness, config and load",
  method: "GET",
  path: "replicas",
  input: z.strictObject({}),
  output: z.object({
    replicas: z.array(replica).describe("The one that answers comes first."),
    warning: z.string().optional().describe("What the list lacks."),
  }),
  changes: false,
  async run(_, context) {
    const { replicas } = serverOf(context);
    const own = { ...replicas.describe(), silent: false };
    const others = await replicas.others().catch((error: Error) => error);
    if (others instanceof Error)
      return {
        replicas: [own],
        warning: `Only this replica is known, since the store is unavailable: ${scrub(others.message)}`,
      };
    return { replicas: [own, ...others.sort((a, b) => a.startedAt.localeCompare(b.startedAt))] };
  },
});

export const listUpstreams = operation({
  summary: "Check the upstreams, and list their health as this replica finds it",
  method: "GET",
  path: "upstreams",
  input: z.strictObject({}),
  output: z.object({
    upstreams: z.array(
      z.object({
        name: z.string(),
        state: z.enum(HEALTH_STATES).describe("With failing, it answers checks and fails calls."),
        since: time,
        checkedAt: time.optional().describe("When a call or a check last showed it."),
      }),
    ),
  }),
  changes: false,
  async run(_, context) {
    const server = serverOf(context);
    await refreshHealth(server);
    const iso = (at: number) => new Date(at).toISOString();
    const upstreams = server.upstreams.all.map(({ name, health: { state, since, checkedAt } }) => ({
      name,
      state,
      since: iso(since),
      checkedAt: checkedAt === undefined ? undefined : iso(checkedAt),
    }));
    return { upstreams };
  },
});
