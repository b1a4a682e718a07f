import { unescape as percentDecode } from "node:querystring";
import type { Config, UpstreamConfig } from "./schema.ts";
import type { Spot } from "./spot.ts";

/** Each value, and the token in one such as `Bearer <token>`. */
function headerSecrets(headers: Record<string, string>, spot: Spot): string[] {
  return Object.entries(headers).flatMap(([name, value]) => [
    value,
    /^\s*[\w-]+ +(\S+)\s*$/.exec(value)?.[1] ?? "",
    ...spot.at(name).substituted,
  ]);
}

/** A URL's password, or its user where that stands alone and so is a token. */
function urlSecrets(text: string | undefined): string[] {
  const url = text === undefined ? null : URL.parse(text);
  const secret = url?.password || url?.username || "";
  return [secret, percentDecode(secret)];
}

function upstreamSecrets({ url, headers, args, env, oauth }: UpstreamConfig, spot: Spot): string[] {
  const fromVariables = Object.entries(env).flatMap(([name, value]) => {
    const { substituted } = spot.at("env").at(name);
    return substituted.length > 0 ? [value, ...substituted] : [];
  });
  return [
    ...headerSecrets(headers, spot.at("headers")),
    ...fromVariables,
    ...urlSecrets(url),
    ...spot.at("url").substituted,
    ...args.flatMap((_, index) => spot.at("args").at(index).substituted),
    oauth?.clientSecret ?? "",
  ];
}

export function collectSecrets({ upstreams, auth, admin, redis }: Config, root: Spot): string[] {
  const issuers = root.at("auth").at("jwt").each(auth?.jwt);
  const secrets = [
    ...Object.entries(upstreams).flatMap(([name, upstream]) =>
      upstreamSecrets(upstream, root.at("upstreams").at(name)),
    ),
    ...issuers.flatMap(([{ headers }, spot]) => headerSecrets(headers, spot.at("headers"))),
    ...(auth?.keys ?? []).map(({ key }) => key),
    ...(redis.url !== undefined && URL.parse(redis.url)?.password ? urlSecrets(redis.url) : []),
    redis.password,
    redis.sentinel?.password,
    redis.tls?.key,
    admin.token,
  ];
  return secrets.filter((secret): secret is string => !!secret?.trim());
}
