import { matcher } from "../config/pattern.ts";
import { type JsonObject, objectOf } from "../protocol/json.ts";
import type { Result } from "../protocol/result.ts";
import { uriLabel } from "./names.ts";
import { KEPT_SCHEMES, RESULT_URIS, UriVisitor } from "./uri-places.ts";

/** The key `uri`, or an escape that may be one of its letters. */
const MAY_NAME_URI = /"uri"|\\u00[67]/;

/**
 * Puts an upstream's name before its URIs and takes it off again. URIs are text here and are never parsed as URLs, so
 * a template stays a template.
 */
export class UriPrefix {
  readonly #plain: string;
  readonly #afterScheme: string;

  constructor(
    private readonly upstream: string,
    private readonly keptSchemes = KEPT_SCHEMES,
  ) {
    this.#plain = `switchyard://${uriLabel(upstream)}/`;
    this.#afterScheme = `switchyard/${uriLabel(upstream)}/`;
  }

  add(uri: string): string {
    const scheme = this.keptSchemes.find((each) => uri.startsWith(each));
    return scheme ? scheme + this.#afterScheme + uri.slice(scheme.length) : this.#plain + uri;
  }

  remove(uri: string): string | undefined {
    if (uri.startsWith(this.#plain)) return uri.slice(this.#plain.length);
    const scheme = KEPT_SCHEMES.find((each) => uri.startsWith(each) && uri.startsWith(this.#afterScheme, each.length));
    return scheme && scheme + uri.slice(scheme.length + this.#afterScheme.length);
  }

  /** A caller who put `switchyard://` before a skill's URI gets that form back. */
  asIn(asked: string): UriPrefix {
    return asked.startsWith(`${this.#plain}skill://`) ? new UriPrefix(this.upstream, ["ui://"]) : this;
  }

  /** A copy of a tool or result whose `_meta` names its app by the prefixed URI. */
  inMeta(parent: JsonObject): JsonObject {
    const meta = objectOf(parent._meta);
    const { resourceUri } = objectOf(meta.ui);
    const flat = meta["ui/resourceUri"];
    if (typeof resourceUri !== "string" && typeof flat !== "string") return parent;
    const _meta = { ...meta };
    if (typeof resourceUri === "string") _meta.ui = { ...objectOf(meta.ui), resourceUri: this.add(resourceUri) };
    if (typeof flat === "string") _meta["ui/resourceUri"] = this.add(flat);
    return { ...parent, _meta };
  }

  /** The result itself, unless it contains a URI. */
  inResult(result: Result): Result | Promise<Result> {
    const { _meta } = result.outline;
    const meta = this.inMeta({ _meta });
    const named =
      meta._meta === _meta ? result : result.edit((value) => Object.assign(value, this.inMeta({ _meta: value._meta })));
    const { payload } = named;
    if (typeof payload === "string" && !MAY_NAME_URI.test(payload)) return named;
    return named.inserting(RESULT_URIS, new UriVisitor(this.#plain, this.#afterScheme, this.keptSchemes));
  }
}

/** Whether a URI could come from an RFC 6570 template. Any expression may be empty or hold slashes, as `{/path*}` does. */
export function templateMatcher(template: string): (uri: string) => boolean {
  return matcher([template.replace(/\{[^{}]*\}/g, "*")]);
}
