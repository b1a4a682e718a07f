import type { RedisConfig } from "../config/schema.ts";
import { LocalBus } from "./local-bus.ts";
import { MemoryMeter } from "./memory-meter.ts";
import { MemoryRecords } from "./memory-records.ts";
import type { Store } from "./store.ts";

export function usesRedis(config: RedisConfig): boolean {
  return Boolean(config.url ?? config.sentinel ?? config.cluster);
}

/** Redis if it is configured, reachable or not. Otherwise memory, with `capacity` records of each kind. */
export async function openStore(config: RedisConfig, options: { capacity: number }): Promise<Store> {
  if (usesRedis(config)) return (await import("./redis/store.ts")).openRedisStore(config);
  return {
    shared: false,
    up: true,
    records: new MemoryRecords(options.capacity),
    bus: new LocalBus(),
    meter: new MemoryMeter(),
    async close() {},
  };
}
