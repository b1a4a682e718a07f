import { afterAll, expect, test } from "bun:test";
import { OPERATIONS } from "../../src/admin/api/table.ts";
import { deadUrl } from "../cli/support.ts";
import { ADMIN_TOKEN, api } from "../support/admin.ts";
import { keysFor } from "../support/callers.ts";
import { runCli, startProxy } from "../support/proxy.ts";
import { cleanUp } from "../support/scratch.ts";

const config = {
  upstreams: { crm: { url: deadUrl() } },
  auth: { ...keysFor("deploy"), jwt: [{ name: "sso", issuer: deadUrl(), audience: "switchyard" }] },
  budgets: [
    { name: "daily", calls: 5, resets: "day" },
    { name: "bots", calls: 5, resets: "day", groups: ["bots"] },
  ],
};
const CHANGES = Object.values(OPERATIONS).filter(({ changes }) => changes);

const proxy = await startProxy({ ...config, dataDir: false, admin: { token: ADMIN_TOKEN } }, { ready: false });
afterAll(cleanUp);

/** The statuses with which the changing operations meet these headers. */
async function statuses({ admin }, headers) {
  const send = ({ method, path }) =>
    fetch(`${admin}api/v1/${path.replace(/\{\w+\}/, "x")}`, { method, headers, body: '{"caller":"x"}' });
  return [...new Set((await Promise.all(CHANGES.map(send))).map(({ status }) => status))];
}

test("a change needs the token, and no other site's page can make one", async () => {
  const basic = `Basic ${btoa(`ann:${ADMIN_TOKEN}`)}`;
  expect(await statuses(proxy, {})).toEqual([401]);
  expect(await statuses(proxy, { authorization: "Bearer wrong" })).toEqual([401]);
  for (const from of [{}, { origin: "http://127.0.0.1:1" }, { origin: "null" }, { "sec-fetch-site": "same-site" }])
    expect(await statuses(proxy, { authorization: basic, ...from })).toEqual([403]);
  expect((await api(proxy, "GET", "changes")).changes).toEqual([]);

  const own = { authorization: basic, origin: new URL(proxy.admin).origin };
  expect(await api(proxy, "POST", "suspensions", { caller: "deploy" }, own)).toMatchObject({
    operator: "token:ann",
    warning: expect.stringContaining("a restart forgets it"),
  });
});

test("with neither auth nor a token, loopback may only read", async () => {
  const open = await startProxy({ upstreams: config.upstreams }, { ready: false });
  expect(await statuses(open, {})).toEqual([403]);
  expect((await fetch(`${open.admin}api/v1/openapi.json`)).status).toBe(200);
});

const GRANT = { caller: "deploy", budget: "daily", amount: 1, for: "1h" };

test.each([
  ["keys", {}, "caller", "is required"],
  ["keys", { caller: "sso:ann" }, "caller", 'cannot hold ":"'],
  ["keys", { caller: " " }, "caller", "must not be empty"],
  ["suspensions", { caller: "\ud800" }, "caller", "valid Unicode"],
  ["keys", { caller: "a", expiresIn: 30 }, "expiresIn", "with its unit"],
  ["keys", { caller: "a", expires: "1h" }, "expires", "is not a field"],
  ["keys", { caller: "a", groups: ["b", 1] }, "groups.1", "expected string"],
  ["keys", "{", "body", "JSON object"],
  ["grants", { ...GRANT, budget: "dayly" }, "budget", "daily, bots"],
  ["grants", { ...GRANT, amount: 0 }, "amount", "above zero"],
  ["grants", { ...GRANT, amount: 1.5 }, "amount", "whole number"],
  ["grants", { ...GRANT, for: undefined }, "for", "is required"],
  ["suspensions", { caller: "a", key: "swy_secret" }, "key", "8 hex digits"],
  ["suspensions", { caller: "a", key: "0".repeat(8), session: "0".repeat(16) }, "session", "not both"],
])("POST %s %j names the field", async (path, body, field, why) => {
  const reply = await api(proxy, "POST", path, body);
  expect(reply).toEqual({ status: 400, field, error: expect.stringContaining(why) });
  expect(reply.error).toStartWith(`${field}: `);
});

test.each([
  ["suspensions", { caller: "user@example.com" }, 'did you mean "sso:user@example.com"?'],
  ["suspensions", { caller: "depoly" }, 'did you mean "deploy"?'],
  ["grants", { ...GRANT, budget: "bots" }, "does not apply"],
])("POST %s %j warns that it reaches nobody", async (path, body, warning) => {
  expect(await api(proxy, "POST", path, body)).toMatchObject({
    status: 200,
    warning: expect.stringContaining(warning),
  });
});

test.each(["sso:a/b?c=%41 |key=#+", "..", "."])("the id %j stays text in a command's request", async (caller) => {
  await api(proxy, "POST", "suspensions", { caller });
  const flags = ["--admin-url", proxy.admin, "--admin-token", ADMIN_TOKEN];
  expect((await runCli(["suspend", caller, "--lift", ...flags])).stdout).toBe(`${caller} is no longer suspended.\n`);
  expect(JSON.parse((await runCli(["disconnect", caller, "--json", ...flags])).stdout)).toMatchObject({ caller });
});

test("the OpenAPI document has each operation, with the fields that are checked, and replies fit it", async () => {
  const { paths } = await api(proxy, "GET", "openapi.json");
  const ids = Object.values(paths).flatMap((path) => Object.values(path).map(({ operationId }) => operationId));
  expect(ids.sort()).toEqual(Object.keys(OPERATIONS).sort());
  expect(paths["/api/v1/grants"].post.requestBody.content["application/json"].schema).toMatchObject({
    required: ["caller", "budget", "amount", "for"],
    properties: { amount: { type: "number" }, for: { type: "string" } },
    additionalProperties: false,
  });
  // A URL's path cannot hold every name: `..` is taken out of it.
  expect(Object.keys(paths).filter((path) => /\{(?!id\})/.test(path))).toEqual([]);
  expect(paths["/api/v1/keys/{id}"].delete.parameters).toMatchObject([{ name: "id", in: "path", required: true }]);
  for (const name of ["listKeys", "listGrants", "listSuspensions", "listChanges", "listCallers", "getBudgets"]) {
    const { status, ...reply } = await api(
      proxy,
      "GET",
      OPERATIONS[name].path + (name === "listCallers" ? "" : "?caller=deploy"),
    );
    expect(OPERATIONS[name].output.parse(reply)).toEqual(reply);
  }
  expect((await api(proxy, "GET", "key")).status).toBe(404);
});

test("one caller is looked up by its exact id", async () => {
  const found = async (caller) => (await api(proxy, "GET", `callers?caller=${caller}`)).callers;
  expect(await found("deploy")).toEqual([{ caller: "deploy", groups: expect.any(Array) }]);
  expect(await found("dep*")).toEqual([]);
});
