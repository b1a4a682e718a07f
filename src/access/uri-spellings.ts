import { type Matcher, matcher } from "../config/pattern.ts";

/** Working out the spellings takes many passes over a URI, on the thread that serves everybody. */
export const MAX_URI_LENGTH = 8192;
const MAX_DECODINGS = 4;
/** All control characters but NUL. URL parsers drop tabs and newlines anywhere, and the others at either end. */
const DROPPED = /[^\P{Cc}\0]/gu;
const ESCAPES = /(?:%[0-9a-f]{2})+/gi;
const DOT_SEGMENT = /(?:^|[/:])\.\.?(?:$|[/?#;&])|=\.\.\//;

const decodeOnce = (text: string): string =>
  text.replace(DROPPED, "").replace(ESCAPES, (run) => Buffer.from(run.replaceAll("%", ""), "hex").toString());

/** ASCII that `decode` would leave as it is. */
const PLAIN = /^[!-$&-[\]-~]*$/;

function decode(text: string): string {
  if (PLAIN.test(text)) return text;
  let decoded = text;
  for (let round = 0; round < MAX_DECODINGS && decoded.includes("%"); round++) decoded = decodeOnce(decoded);
  return decoded.replace(DROPPED, "").trim().normalize().replaceAll("\\", "/");
}

/** One form for all the texts that some upstream or file system would take for the same. */
const fold = (text: string): string => decode(text).toLowerCase().replace(/\/+/g, "/");

/** True when what the URI names depends on how an upstream resolves it, so that no rule can judge it. */
export function isAmbiguous(uri: string): boolean {
  const folded = fold(uri);
  return DOT_SEGMENT.test(folded) || folded.includes("\0") || decodeOnce(folded) !== folded;
}

const before = (text: string, delimiter: RegExp): string => text.split(delimiter, 1)[0] ?? "";
const noTrailingSlash = (text: string): string => text.replace(/\/$/, "");

/** The URI as sent, as a URL parser rewrites it, and both decoded, with and without their query and fragment. */
export function spellingsOf(uri: string): string[] {
  const forms = [uri];
  const url = URL.parse(uri);
  if (url) {
    const host = url.protocol === "file:" ? "" : url.host.replace(/\.(?=$|:)/, "");
    forms.push(url.host ? `${url.protocol}//${host}${url.pathname}${url.search}${url.hash}` : url.href);
  }
  const cut = (form: string): string[] => [form, before(form, /#/), before(form, /[?#]/)];
  const sent = [...new Set(forms.flatMap(cut))];
  const decoded = sent.flatMap((form) => cut(decode(form).replace(/(?<![:/])\/{2,}/g, "/")));
  return [...new Set([...sent, ...decoded, ...decoded.map(noTrailingSlash)])];
}

/** Matches resource ids in any spelling. The parameters of a pattern's query may stand anywhere among others. */
export function denyMatcher(pattern: string): (ids: readonly string[]) => boolean {
  const folded = fold(pattern);
  const whole = matcher([folded, noTrailingSlash(folded)]);
  const [path, ...parameters] = folded.split(/[?&]/).map((part) => matcher([noTrailingSlash(part)]));
  const byParts = (id: string): boolean => {
    const [given = "", ...others] = id.split(/[?&]/).map(noTrailingSlash);
    return path?.(given) === true && parameters.every((matches) => others.some(matches));
  };
  return (ids) => ids.some((id) => whole(id) || whole(noTrailingSlash(id)) || (parameters.length > 0 && byParts(id)));
}

/** Texts that an id holds if `denyMatcher` matches it. */
export const denyLiterals = (pattern: string): string[] => fold(pattern).split(/\/?(?:[?&]|$)|\*/);

/** The ids that `denyMatcher` takes. */
export function foldedIds(prefix: string, spellings: readonly string[]): string[] {
  const start = fold(prefix);
  return Array.from(new Set(spellings.map(fold)), (spelling) => start + spelling);
}

/** Matches a resource id as sent, but not by an added query or fragment: `*.md` does not allow `id_rsa#.md`. */
export function allowMatcher(pattern: string): Matcher {
  const matches = matcher([pattern]);
  if (pattern.includes("#")) return matches;
  const unnamed = pattern.includes("?") ? /#/ : /[?#]/;
  return (id) => matches(id) && matches(before(id, unnamed));
}
