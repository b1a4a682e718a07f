/** Polls until `condition` gives a truthy value, and answers it. A condition that throws counts as not yet. */
export async function until(condition, what = String(condition), timeoutMs = 20_000) {
  const deadline = Date.now() + timeoutMs;
  let last: unknown;
  while (Date.now() < deadline) {
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      last = error;
    }
    await Bun.sleep(15);
  }
  throw new Error(`Timed out waiting for ${what}`, { cause: last });
}

// Below the ports that Linux gives to any socket that names none, and with a range for each worker of `bun test`.
const PORTS = 2000;
const FIRST_PORT = 12_000 + (Number(process.env.BUN_TEST_WORKER_ID ?? 0) % 9) * PORTS;
let lastPort = Math.floor(Math.random() * PORTS);

/** A free loopback port, for programs that cannot listen on port 0 or must restart on one port. */
export function freePort() {
  for (let tries = 1; ; tries++) {
    const port = FIRST_PORT + (++lastPort % PORTS);
    try {
      Bun.listen({ hostname: "127.0.0.1", port, socket: { data() {} } }).stop(true);
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE" || tries === PORTS) throw error;
    }
  }
}
