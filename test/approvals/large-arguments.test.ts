// Pages and API replies with the arguments of held calls: their layout, and the memory that they may take.
import { afterEach, expect, test } from "bun:test";
import { connect } from "node:net";
import { indentedJson, showInvisible } from "../../src/runtime/printable.ts";
import { argumentList } from "../../src/signin/pages/arguments.ts";
import { ADMIN_TOKEN, api } from "../support/admin.ts";
import { keyOf } from "../support/callers.ts";
import { startProxy } from "../support/proxy.ts";
import { cleanUp, defer } from "../support/scratch.ts";
import { until } from "../support/wait.ts";
import { actionsAt, payments, visitorAt } from "./support.ts";

afterEach(cleanUp);

const MIB = 2 ** 20;
const listOf = (args) => [...argumentList(Buffer.from(JSON.stringify(args)))].join("");

test("arguments are laid out as indented JSON, wherever a slice ends", () => {
  const textOf = (value) =>
    Bun.escapeHTML(showInvisible(indentedJson(value)).replace(/\\./g, (pair) => (pair === "\\n" ? "\\n\n" : pair)));
  const args = {
    'a"\n,:\u200b': [[], {}, [[1, null]], { "": { b: JSON.rawJSON("1.0") } }],
    "": '\\n\n\\"<é😀\u{e0041}\t\r\ud800{[,:]}\\',
    n: -1,
    e: {},
  };
  for (let shift = 0; shift < 150; shift++) {
    const all = { pad: "x".repeat(16_384 - shift), ...args };
    const rows = Object.entries(all).map(
      ([name, value]) => `<dt>${textOf(name).slice(6, -6)}</dt><dd><pre>${textOf(value)}</pre></dd>`,
    );
    expect(listOf(all)).toBe(`<dl class="arguments">${rows.join("")}</dl>`);
  }
  expect(listOf({})).toBe("<p>None.</p>");
  const deep = `${"[".repeat(500)}${Array(1000).fill(0)}${"]".repeat(500)}`;
  expect(listOf({ deep: JSON.parse(deep) }).replace(/\s/g, "")).toContain(deep);
  expect(listOf({ deep: JSON.parse(deep) }).length).toBeLessThan(deep.length + 500);
});

test("a caller's unread pages count against limits.memory, and leave room for an approver and an operator", async () => {
  const proxy = await startProxy(payments({ limits: { memory: "256MiB" } }).config);
  const origin = new URL(proxy.url).origin;
  const note = "<".repeat(4 * MIB);
  const handle = await actionsAt(proxy).hold({ amount: 600, note });
  const [alice, bob] = [await visitorAt({ origin }, keyOf("alice")), await visitorAt({ origin }, keyOf("bob"))];
  const unread = async () =>
    Number(
      /^switchyard_memory\w*\{use="replies"\} (\d+)/m.exec(await (await fetch(`${proxy.admin}metrics`)).text())[1],
    );

  const { host, port } = new URL(origin);
  const sockets = Array.from({ length: 20 }, () => connect(Number(port), "127.0.0.1").pause());
  const hangUp = () => sockets.map((socket) => socket.destroy());
  defer(hangUp);
  for (const socket of sockets)
    socket.write(`GET /approvals/${handle} HTTP/1.1\r\nhost: ${host}\r\ncookie: ${alice.headers().cookie}\r\n\r\n`);
  await until(async () => (await unread()) > 26 * MIB);
  expect((await alice.open(handle)).html).toContain("no room for the arguments");
  expect(await unread()).toBeLessThan(32 * MIB);

  const whole = `&quot;${"&lt;".repeat(note.length)}&quot;`;
  const { html } = await bob.open(handle);
  expect([html.includes(whole), html.includes('value="approve"')]).toEqual([true, true]);
  expect((await api(proxy, "GET", `approvals/${handle}`)).arguments.note === note).toBe(true);
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
  expect((await (await fetch(`${proxy.admin}approvals?id=${handle}`, { headers })).text()).includes(whole)).toBe(true);

  hangUp();
  await fetch(`${origin}/approvals/${handle}`, { method: "HEAD", headers: bob.headers() });
  await until(async () => (await unread()) === 0);
}, 20_000);
