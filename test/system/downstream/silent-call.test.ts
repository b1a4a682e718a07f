import { afterEach, expect, test } from "bun:test";
import { runProxy } from "../../support/proxy.ts";
import { cleanUp } from "../../support/scratch.ts";
import { startUpstream, text } from "../../support/upstream.ts";

afterEach(cleanUp);

test("a silent call outlasts Bun's idle time-out, and a stream is kept alive meanwhile", async () => {
  const gate = Promise.withResolvers();
  const upstream = startUpstream("sse", { tools: { wait: () => gate.promise.then(() => text("silent")) } });
  const { url } = await runProxy({ upstreams: { sse: { url: upstream.url } } });
  const slow = (accept) =>
    fetch(url, {
      method: "POST",
      headers: { "content-type": "application/json", accept },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "sse__wait" } }),
    });
  const asJson = slow("*/*");
  const reader = (await slow("application/json, text/event-stream")).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  for (let comments = 0; comments < 2; comments++) expect((await reader.read()).value).toStartWith(":");
  gate.resolve();
  expect((await reader.read()).value).toContain('"text":"silent"');
  expect((await (await asJson).json()).result).toEqual(text("silent"));
}, 60_000);
