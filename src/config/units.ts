import { z } from "zod";

const MS_PER: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const BYTES_PER: Record<string, number> = { b: 1, kb: 1e3, mb: 1e6, gb: 1e9, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30 };

function scaled(pattern: RegExp, factors: Record<string, number>, error: string) {
  return z
    .string({ error })
    .regex(pattern, { error })
    .transform((text) => {
      const [, amount = "", unit = ""] = pattern.exec(text) ?? [];
      return Math.round(Number(amount) * (factors[unit.toLowerCase()] ?? 1));
    });
}

/** Text such as `30s`, in milliseconds. A bare number is refused: it could mean seconds or milliseconds. */
export const duration = scaled(
  /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/,
  MS_PER,
  "expected a duration with its unit, such as 500ms, 30s, 5m, 1h or 1d",
);

/** Text such as `16MiB`, in bytes. */
export const size = scaled(
  /^(\d+(?:\.\d+)?) ?(B|[kKMG]i?B)$/,
  BYTES_PER,
  "expected a size with its unit, such as 512KiB or 16MiB",
);

/** Costs and `spend` limits are held as whole millionths, so that sums are exact. */
export const MICROS = 1_000_000;

/** A decimal with at most six places, in millionths. */
export const amount = z
  .number()
  .min(0)
  .max(1e9)
  .refine((value) => Number(value.toFixed(6)) === value, { error: "at most six decimal places" })
  .transform((value) => Math.round(value * MICROS));

/** `host:port`. Port 0 takes any free port. */
export const address = z
  .string()
  .regex(/^(\[[0-9a-fA-F:.]+\]|[^\s:/]+):\d{1,5}$/, { error: "expected host:port, such as 127.0.0.1:8080" })
  .transform((text) => {
    const colon = text.lastIndexOf(":");
    return { host: text.slice(0, colon).replace(/^\[|\]$/g, ""), port: Number(text.slice(colon + 1)) };
  });
