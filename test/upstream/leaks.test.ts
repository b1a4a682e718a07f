import { afterEach, expect, test } from "bun:test";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { as, front, keysFor } from "./set-up.ts";

afterEach(cleanUp);

test("the key that admitted a caller is not forwarded when it comes beside Basic credentials", async () => {
  const { url } = startUpstream("modern", { tools: { key: (_, { headers }) => text(`${headers.get("x-api-key")}`) } });
  const proxy = await front({ up: { url, forwardHeaders: ["X-Api-Key"] } }, { auth: keysFor("ann") });
  const headers = { "x-api-key": as("ann").key, authorization: "Basic dTpw" };
  expect(await proxy.call("up/key", {}, { headers })).toEqual({ text: "null" });
});
