import { createHash } from "node:crypto";

const REDIRECT = "http://127.0.0.1/callback";
const VERIFIER = "v".repeat(43);

/** It keeps cookies, and follows no redirect. With `fields`, it posts them. */
export function newBrowser() {
  const cookies = new Map();
  return async (url: string | URL, fields = undefined) => {
    const headers = { cookie: [...cookies].map((pair) => pair.join("=")).join("; ") };
    const body = fields && new URLSearchParams(fields);
    const response = await fetch(url, { method: body ? "POST" : "GET", headers, body, redirect: "manual" });
    for (const line of response.headers.getSetCookie()) cookies.set(...line.match(/^([^=]+)=([^;]*)/).slice(1));
    const text = await response.text();
    if (response.status >= 400) throw new Error(`${url} answered ${response.status}: ${text.slice(-1000)}`);
    return { text, next: new URL(response.headers.get("location") ?? "", url) };
  };
}

/** The sealed field of the page's first form. */
export const formOf = (text: string) => ({ form: /name="form" value="([^"]+)"/.exec(text)[1] });

/** In order. Each fails unless the one before it has worked, and they share `visit`. */
export function signInSteps({ proxy: { origin } }, login: string) {
  const token = async (visit, fields: object) => {
    const { text } = await visit.browser(`${origin}/oauth/token`, { client_id: visit.client, ...fields });
    visit.refresh = JSON.parse(text).refresh_token;
    return text;
  };
  return {
    async register(visit) {
      const body = JSON.stringify({ redirect_uris: [REDIRECT], token_endpoint_auth_method: "none" });
      const text = await (await fetch(`${origin}/oauth/register`, { method: "POST", body })).text();
      Object.assign(visit, { browser: newBrowser(), client: JSON.parse(text).client_id });
      return text;
    },
    async "consent page"(visit) {
      const code_challenge = createHash("sha256").update(VERIFIER).digest("base64url");
      const query = { client_id: visit.client, response_type: "code", code_challenge, code_challenge_method: "S256" };
      visit.page = (await visit.browser(`${origin}/oauth/authorize?${new URLSearchParams(query)}`)).text;
      return visit.page;
    },
    async "allow, and the provider's callback"(visit) {
      let { next } = await visit.browser(`${origin}/oauth/authorize`, { ...formOf(visit.page), decision: "allow" });
      while (!next.href.startsWith(REDIRECT))
        ({ next } = await visit.browser(next, next.pathname.startsWith("/login/") ? { login } : undefined));
      visit.code = next.searchParams.get("code");
      return next.href;
    },
    "redeem the code": (visit) =>
      token(visit, { grant_type: "authorization_code", code: visit.code, code_verifier: VERIFIER }),
    refresh: (visit) => token(visit, { grant_type: "refresh_token", refresh_token: visit.refresh }),
  };
}
