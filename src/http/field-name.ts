const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** The names on nearly every call, in both usual spellings. A look-up costs less than checking and lowering one. */
const COMMON = new Map(
  [
    "Accept",
    "Authorization",
    "Cache-Control",
    "Connection",
    "Content-Length",
    "Content-Type",
    "Date",
    "Keep-Alive",
    "Mcp-Method",
    "Mcp-Name",
    "Mcp-Protocol-Version",
    "Mcp-Session-Id",
    "Server",
    "Transfer-Encoding",
  ].flatMap((name) => [name, name.toLowerCase()].map((spelling) => [spelling, name.toLowerCase()] as const)),
);

/** A header's name in lower case, or undefined if it is no valid name. */
export function fieldName(text: string): string | undefined {
  return COMMON.get(text) ?? (TOKEN.test(text) ? text.toLowerCase() : undefined);
}
