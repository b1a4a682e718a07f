import { afterEach, expect, test } from "bun:test";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { echo, front } from "./set-up.ts";

afterEach(cleanUp);

test("an update whose uri is no string is ignored", async () => {
  const odd = (args, call) => {
    call.notify("notifications/resources/updated", { uri: { toString: 1 } });
    return echo(args);
  };
  const proxy = await front({ up: { url: startUpstream("legacy", { tools: { odd } }).url, idleTimeout: "3s" } });
  expect(await proxy.call("up/odd", { say: "hi" })).toEqual({ text: "hi" });
});
