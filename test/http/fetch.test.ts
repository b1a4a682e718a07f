import { afterEach, expect, spyOn, test } from "bun:test";
import { gzipSync } from "node:zlib";
import { createFetch } from "../../src/http/fetch.ts";
import { AddressRefused, InvalidRequest, RequestTimeout, ResponseTooLarge } from "../../src/http/types.ts";
import { log } from "../../src/telemetry/log.ts";
import { bunServer } from "../support/http-server.ts";
import { cleanUp, defer } from "../support/scratch.ts";
import { freePort, until } from "../support/wait.ts";
import { certificate, rawServer, tlsServer } from "./support.ts";

afterEach(cleanUp);

const fetchWith = (options = {}) => createFetch({ timeoutMs: 20_000, maxBytes: 1000, ...options });
const failureOf = (promise) => promise.then(Promise.reject.bind(Promise), (error) => error);

test.each(["POST", "PUT", "PATCH", "DELETE"])("%s carries every byte value both ways", async (method) => {
  const server = bunServer(
    async (request) => new Response(await request.bytes(), { headers: { seen: request.method } }),
  );
  const body = Uint8Array.from({ length: 256 }, (_, at) => at);
  const response = await fetchWith()(new Request(server.url, { method, body }));
  expect([response.headers.get("seen"), response.url]).toEqual([method, server.url.href]);
  expect(await response.bytes()).toEqual(body);
});

test("a request for a JSON document does not wait for the end of an event stream", async () => {
  const start = (controller) => controller.enqueue("event: endpoint\ndata: /messages\n\n");
  const server = bunServer(
    () => new Response(new ReadableStream({ start }), { headers: { "content-type": "text/event-stream" } }),
  );
  await expect(fetchWith()(server.url, { headers: { accept: "application/json" } })).rejects.toThrow("event stream");
});

test("forms get their content type, and a URL's user and password become a header", async () => {
  const server = bunServer(async (request) =>
    Response.json([(await request.formData()).get("a"), request.headers.get("authorization")]),
  );
  const multipart = new FormData();
  multipart.set("a", "é &");
  for (const body of [multipart, new URLSearchParams({ a: "é &" })]) {
    const response = await fetchWith()(`http://me:p%40ss@${server.url.host}`, { method: "POST", body });
    expect(await response.json()).toEqual(["é &", `Basic ${btoa("me:p@ss")}`]);
  }
});

test("a response to HEAD has no body whatever its length, and its cookies stay apart", async () => {
  const cookies = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"];
  const lines = cookies.map((cookie) => `set-cookie: ${cookie}\r\n`).join("");
  const server = await rawServer(`HTTP/1.1 200 OK\r\ncontent-length: 5000\r\n${lines}\r\n`);
  const response = await fetchWith()(server.url, { method: "HEAD" });
  expect([await response.text(), response.headers.getSetCookie()]).toEqual(["", cookies]);
});

test("a redirect is returned, and not followed", async () => {
  const server = await rawServer("HTTP/1.1 307 Moved\r\nlocation: /b\r\ncontent-length: 0\r\n\r\n");
  const response = await fetchWith()(server.url, { redirect: "follow" });
  expect([response.status, response.headers.get("location"), server.requests.length]).toEqual([307, "/b", 1]);
});

test("the bound on the body counts decompressed bytes", async () => {
  const headers = { "content-encoding": "gzip" };
  const server = bunServer(({ url }) => new Response(gzipSync("x".repeat(url.split("?")[1])), { headers }));
  expect(await (await fetchWith()(`${server.url}?1000`)).text()).toHaveLength(1000);
  expect(await failureOf(fetchWith()(`${server.url}?1001`))).toBeInstanceOf(ResponseTooLarge);
});

test("the time-out covers the body, and closes the connection", async () => {
  const server = await rawServer("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nab");
  expect(await failureOf(fetchWith({ timeoutMs: 500 })(server.url))).toBeInstanceOf(RequestTimeout);
  await until(() => server.sockets[0].destroyed);
});

test("a failure says whether the request was sent, and none is sent twice", async () => {
  const [dropping, silent] = [await rawServer((socket) => socket.destroy()), await rawServer(() => {})];
  const fetch = fetchWith();
  expect((await failureOf(fetch(`http://127.0.0.1:${freePort()}`))).sent).toBe(false);
  expect((await failureOf(fetch(dropping.url))).sent).toBe(true);
  expect((await failureOf(fetch(silent.url, { signal: AbortSignal.abort() }))).sent).toBe(false);
  const controller = new AbortController();
  const aborted = failureOf(fetch(silent.url, { signal: controller.signal }));
  await until(() => silent.requests.length > 0);
  controller.abort();
  expect([(await aborted).sent, dropping.requests.length, silent.requests.length]).toEqual([true, 1, 1]);
});

test("what is no HTTP request or response is an error", async () => {
  const server = await rawServer("HTTP/1.1 999 Denied\r\ncontent-length: 0\r\n\r\n");
  expect(await failureOf(fetchWith()(import.meta.url))).toBeInstanceOf(InvalidRequest);
  expect((await failureOf(fetchWith()(server.url, { headers: { a: "secret\nb" } }))).message).not.toContain("secret");
  expect((await failureOf(fetchWith()(server.url))).message).toBe("malformed reply: status 999");
});

test("an address is checked before connecting, and the certificate is still the name's", async () => {
  const { ca, tls } = certificate("DNS:localhost");
  const server = await tlsServer(tls);
  const url = `https://localhost:${server.port}`;
  const refusing = fetchWith({ tls: { ca }, allowAddress: (address) => address !== "127.0.0.1" });
  for (const spelling of [url, `https://0x7f.1:${server.port}`])
    expect(await failureOf(refusing(spelling))).toBeInstanceOf(AddressRefused);
  expect(await (await fetchWith({ tls: { ca }, allowAddress: () => true })(url)).text()).toBe("ok");
  expect(server.names).toEqual(["localhost"]);
});

test("a client certificate is presented", async () => {
  const [own, client] = [certificate("DNS:localhost"), certificate("DNS:client.test")];
  const server = await tlsServer({ ...own.tls, ca: client.ca, requestCert: true, rejectUnauthorized: true });
  const url = `https://localhost:${server.port}`;
  expect((await failureOf(fetchWith({ tls: { ca: own.ca } })(url))).message).toMatch(/certificate/);
  expect(await (await fetchWith({ tls: { ca: own.ca, ...client.tls } })(url)).text()).toBe("ok");
});

test("a server that wants a client certificate is a failure with that cause, and no error of ours in the log", async () => {
  const own = certificate("DNS:localhost");
  const tls = { ...own.tls, ca: own.ca, requestCert: true, rejectUnauthorized: true };
  const { port } = bunServer(() => new Response(), { tls });
  const logged = spyOn(log, "error");
  defer(() => logged.mockRestore());
  const { message } = await failureOf(fetchWith({ tls: { ca: own.ca } })(`https://localhost:${port}`));
  expect(message).toContain("the server wants a client certificate");
  expect(logged).not.toHaveBeenCalled();
});
