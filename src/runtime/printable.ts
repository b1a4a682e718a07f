/** One UTF-16 code unit as `\uXXXX`. */
export const unicodeEscape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Text from callers and upstreams must not control the terminal. Line feeds and tabs pass only if `multiline`. */
export function printable(text: string, multiline = false): string {
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (char) =>
    multiline && (char === "\n" || char === "\t") ? char : unicodeEscape(char),
  );
}

/** Escapes invisible characters, which could hide text from a reviewer. The input must be JSON. */
export function showInvisible(json: string): string {
  return json.replace(/[\p{Cf}\p{Default_Ignorable_Code_Point}\u2028\u2029[\p{Cc}--\n]]/gv, (char) =>
    char.split("").map(unicodeEscape).join(""),
  );
}

function indentationOf(value: unknown, depth: number): number {
  let spaces = 2 * depth;
  if (typeof value === "object" && value !== null)
    for (const inner of Object.values(value)) spaces += indentationOf(inner, depth + 1);
  return spaces;
}

/** JSON for people. It stays on one line where deep nesting would make it over ten times as long. */
export function indentedJson(value: unknown): string {
  const compact = JSON.stringify(value);
  return indentationOf(value, 0) > 9 * compact.length ? compact : JSON.stringify(value, null, 2);
}
