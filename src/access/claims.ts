/** A literal key wins over a dotted path, at every level: `kubernetes.io.namespace` is two steps, not three. */
export function claimAt(claims: unknown, name: string): unknown {
  if (typeof claims !== "object" || claims === null) return undefined;
  for (let end = name.length; end > 0; end = name.lastIndexOf(".", end - 1)) {
    const key = name.slice(0, end);
    if (!Object.hasOwn(claims, key)) continue;
    const value = (claims as Record<string, unknown>)[key];
    const found = end === name.length ? value : claimAt(value, name.slice(end + 1));
    if (found !== undefined) return found;
  }
  return undefined;
}

/** The strings of a claim that is one string or a list. */
export function stringsOf(claim: unknown): string[] {
  return [claim].flat().filter((entry) => typeof entry === "string");
}

/** RFC 9068 has `scope`; Entra ID and Okta write `scp`, as a string and as a list. */
export function scopesOf(claims: Record<string, unknown>): string[] {
  return stringsOf(claims.scope ?? claims.scp).flatMap((scopes) => scopes.split(" "));
}
