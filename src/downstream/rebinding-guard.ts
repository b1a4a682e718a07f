import { isIP } from "node:net";
import { type Matcher, matcher } from "../config/pattern.ts";
import type { Config } from "../config/schema.ts";
import { isLoopback } from "../runtime/loopback.ts";

export function hostWithoutPort(host: string): string {
  return host.toLowerCase().replace(/:\d*$/, "");
}

/** 0.0.0.0 and its IPv6 forms, by which a public page gets round a browser's protection of loopback. */
const UNSPECIFIED = /^(::ffff)?[0:.]+$/;

/** Only a name can be rebound. A page that asks for an address directly is held by the check of its Origin. */
function isAddress(hostname: string): boolean {
  const address = hostname.replace(/^\[(.*)\]$/, "$1");
  return isIP(address) !== 0 && !UNSPECIFIED.test(address);
}

const withoutFinalDot = (host: string): string => host.replace(/\.(?=(:\d*)?$)/, "");

const lowerCaseMatcher = (patterns: string[]): Matcher =>
  matcher(patterns.map((text) => text.toLowerCase().replace(/\/$/, "")));

/** The checks against DNS rebinding: a web page must not reach us under a name, or from an origin, of its own. */
export class RebindingGuard {
  readonly #hosts: Matcher;
  readonly #origins: Matcher;
  /** Nearly all requests name the same one. */
  #lastAllowedHost: string | undefined;

  constructor({ listen, publicUrl, allowedHosts, allowedOrigins }: Config) {
    const own = publicUrl === undefined ? undefined : new URL(publicUrl);
    const bound = isIP(listen.host) ? [] : [listen.host];
    this.#hosts = lowerCaseMatcher([...allowedHosts, ...bound, ...(own ? [own.hostname] : [])].map(withoutFinalDot));
    this.#origins = lowerCaseMatcher([...allowedOrigins, ...(own ? [own.origin] : [])]);
  }

  allowsHost(host: string | null): boolean {
    if (host === this.#lastAllowedHost) return true;
    if (host === null || !this.#isOurs(host)) return false;
    this.#lastAllowedHost = host;
    return true;
  }

  #isOurs(host: string): boolean {
    const hostname = hostWithoutPort(host);
    const name = withoutFinalDot(hostname);
    return (
      isLoopback(name) || this.#hosts(name) || isAddress(hostname) || this.#hosts(withoutFinalDot(host.toLowerCase()))
    );
  }

  allowsOrigin(origin: string): boolean {
    const hostname = URL.parse(origin)?.hostname;
    return (
      this.#origins(origin.toLowerCase()) ||
      (hostname !== undefined && (isLoopback(hostname) || this.#origins(hostname)))
    );
  }
}
