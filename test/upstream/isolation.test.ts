import { afterEach, expect, test } from "bun:test";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { as, front, keysFor } from "./set-up.ts";

afterEach(cleanUp);

const auth = keysFor("ann", "bob");
const count = (_, { session: { state } }) => text(Object.assign(state, { n: (state.n ?? 0) + 1 }).n);

test("one caller's further sessions do not displace another's only one", async () => {
  const gate = Promise.withResolvers();
  const upstream = startUpstream("legacy", { tools: { count, wait: () => gate.promise } });
  const proxy = await front({ up: { url: upstream.url, maxSessions: 3 } }, { auth });
  await proxy.call("up/count", {}, as("ann"));
  const calls = [1, 2, 3].map(() => proxy.call("up/wait", {}, { ...as("bob"), capabilities: { elicitation: {} } }));
  await until(() => upstream.calls().length === 4);
  gate.resolve(text("done"));
  await Promise.all(calls);
  expect(await proxy.call("up/count", {}, as("ann"))).toEqual({ text: "2" });
});
