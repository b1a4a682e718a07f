import { ADMIN_TOKEN, api } from "../support/admin.ts";
import { as, keysFor } from "../support/callers.ts";
import { refusalOf } from "../support/clients.ts";
import { runProxy } from "../support/proxy.ts";
import { callTool } from "../support/rpc.ts";
import { startUpstream, text } from "../support/upstream.ts";

export const OVER_500 = { ask: ["pay/create"], when: "args.amount > 500", approvers: { groups: ["finance"] } };
export const PAYMENT = { to: "ACME", amount: 600 };

/** A payment server, and a config in which alice, who is in finance too, needs bob or carol for over 500. */
export function payments({ tools = {}, settings = {}, kind = "modern", ...more } = {}, server = {}) {
  const upstream = startUpstream(kind, { tools: { create: (args) => text({ paid: args }), ...tools }, ...server });
  const finance = ["alice", "bob", "carol"].map((caller) => ({ caller, groups: ["finance"] }));
  const config = {
    auth: keysFor(...finance, "mallory"),
    admin: { token: ADMIN_TOKEN },
    upstreams: { pay: { url: upstream.url, tools: settings } },
    access: [{ allow: ["*"] }, OVER_500],
    ...more,
  };
  return { upstream, config };
}

/** What alice's agent and an operator do at a proxy. */
export function actionsAt(proxy) {
  const pay = (args = PAYMENT, options = as("alice")) => callTool(proxy.url, "pay__create", args, options);
  const decide = (id, decision = "approve", reason = undefined) =>
    api(proxy, "POST", `approvals/${id}`, { decision, reason });
  const hold = async (args = PAYMENT) => refusalOf(await pay(args)).handle;
  return {
    proxy,
    pay,
    hold,
    decide,
    async approved(args = PAYMENT) {
      const handle = await hold(args);
      const { state } = await decide(handle);
      if (state !== "approved") throw new Error(`The request is ${state}.`);
      return handle;
    },
    wait: (handle, more = {}, options = as("alice")) =>
      callTool(proxy.url, "switchyard__wait", { handle, ...more }, options),
    listed: async (state = "pending") => (await api(proxy, "GET", `approvals?state=${state}`)).approvals,
  };
}

export async function startPayments(options = {}, server = {}) {
  const { upstream, config } = payments(options, server);
  return { upstream, config, ...actionsAt(await runProxy(config)) };
}

/** A browser without a browser: it keeps cookies, and posts a page's first form that has `marker` in it. */
export async function visitorAt({ origin }, key) {
  const cookies = new Map();
  async function go(url, init = {}) {
    const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
    const response = await fetch(new URL(url, origin), { ...init, redirect: "manual", headers: { cookie, origin } });
    for (const line of response.headers.getSetCookie()) cookies.set(...line.split(";")[0].split("="));
    const location = response.headers.get("location");
    return location ? go(location) : { status: response.status, html: await response.text() };
  }
  function submit({ html }, marker, fields) {
    const form = html
      .split("<form")
      .find((part) => part.split("</form>")[0].includes(marker) && part.includes("action="));
    const [, action, token] = /action="([^"]+)".*?name="form" value="([^"]+)"/s.exec(form);
    return go(action, { method: "POST", body: new URLSearchParams({ form: token, ...fields }) });
  }
  if (key) await submit(await go("/approvals"), 'name="key"', { key });
  const open = (id = "") => go(`/approvals${id && `/${id}`}`);
  const press = (page, decision, reason = "") => submit(page, 'name="decision"', { decision, reason });
  return {
    open,
    press,
    /** For requests of its own making. */
    headers: () => ({ cookie: [...cookies].map((pair) => pair.join("=")).join("; ") }),
    decide: async (id, decision = "approve", reason = "") => press(await open(id), decision, reason),
  };
}
