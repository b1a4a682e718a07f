import { afterEach, expect, test } from "bun:test";
import { connect, createServer } from "node:net";
import { startRedis } from "../support/redis.ts";
import { cleanUp, defer } from "../support/scratch.ts";
import { freePort, until } from "../support/wait.ts";
import { ledger, replicaOn, who } from "./support.ts";

afterEach(cleanUp);

const MONTHLY = { budgets: [{ name: "b", calls: 10, resets: "month" }] };

/** While `isMute`, it passes commands on and drops their replies. `cut()` ends all connections until `mend()`. */
function relayTo(redis) {
  const [port, sockets] = [freePort(), new Set()];
  let isCut = false;
  const server = createServer((client) => {
    if (isCut) return client.destroy();
    const upstream = connect(redis.port, "127.0.0.1");
    for (const socket of [client, upstream]) sockets.add(socket.on("error", () => {}));
    client.pipe(upstream);
    upstream.on("data", (data) => {
      relay.replies++;
      if (!relay.isMute) client.write(data);
    });
  }).listen(port, "127.0.0.1");
  const relay = {
    url: `redis://127.0.0.1:${port}`,
    isMute: false,
    replies: 0,
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend() {
      isCut = relay.isMute = false;
    },
  };
  defer(() => server.close());
  return relay;
}

test.each([
  ["a peer saw its count", { peerCalls: 1 }],
  ["a peer saw its count, and returns last", { peerCalls: 1, peerIsLate: true }],
  ["a peer saw its count, and Redis has a snapshot", { peerCalls: 1, saves: true }],
  ["nobody saw its count", { peerCalls: 0 }],
])("a charge counts once if its reply is lost and then Redis's data, when %s", async (_, scene) => {
  const redis = await startRedis();
  const relays = [relayTo(redis), relayTo(redis)];
  const [a, b] = [await replicaOn({ url: relays[0].url }, MONTHLY), await replicaOn({ url: relays[1].url }, MONTHLY)];
  await until(() => [a, b].every(({ store }) => store.meter.replicas === 2));
  const other = { caller: who("other") };
  await Promise.all([a.admitted(1), a.admitted(1, other)]);
  if (scene.saves) await redis.client.save();

  // One batch has both charges, and the peer sees the count of only one.
  relays[0].isMute = true;
  const lost = Promise.all([a.admitted(1), a.admitted(1, other)]);
  await until(
    async () => (await redis.client.hget("switchyard:v1:{switchyard}:calls:month:b|caller=ci", "used")) === "2",
  );
  await b.admitted(scene.peerCalls);
  for (const relay of relays) relay.cut();
  expect(await lost).toEqual([1, 1]);
  await redis.kill();
  await redis.start();
  relays[0].mend();
  if (scene.peerIsLate) {
    await until(() => redis.client.exists("switchyard:v1:{switchyard}:roster"));
    // More round trips than writing back takes, so by then the replica is asking again and again for its peer.
    const { replies } = relays[0];
    await until(() => relays[0].replies > replies + 20);
  }
  relays[1].mend();

  await until(() => [a, b].every(({ store }) => store.up && !store.meter.owesWrites));
  const calls = 2 + scene.peerCalls;
  expect([await a.used(), await a.used(other.caller)]).toEqual([[calls], [2]]);
  expect(await ledger(a.store)).toEqual({ ci: [calls, calls], other: [2, 2] });
});
