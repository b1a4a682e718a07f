import type { Viewer } from "../catalog/catalog.ts";
import type { Shelf } from "../catalog/shelf.ts";
import { type JsonObject, objectOf } from "../protocol/json.ts";
import { Code, errorReply, type ListKind, Meta, Notice, type RpcError } from "../protocol/messages.ts";
import { within } from "../protocol/waiting.ts";
import type { Context } from "./context.ts";
import { Stop } from "./stop.ts";
import { permit, resolveUri, type Target } from "./target.ts";
import type { Watches, Watching } from "./watches.ts";

/** How long a client waits for the upstream to confirm. After that the subscription is made in the background. */
const ESTABLISH_MS = 3000;

/** Where a subscription to `uri` leads, if this viewer may have one. Throws a `Stop`. */
export async function subscribable(context: Context, viewer: Viewer, uri: unknown): Promise<Target> {
  const target = await resolveUri(context, viewer, uri);
  permit(context, viewer, target, undefined);
  const { listing, shelf } = target.source;
  if (listing && !objectOf(listing.inventory.capabilities.resources).subscribe) {
    throw Stop.with(
      "error",
      errorReply(Code.methodNotFound, `Server "${shelf.name}" does not offer updates of its resources.`),
    );
  }
  return target;
}

/** One client's stream of changes: to lists, and to the resources that it watches. */
export class Subscriber {
  readonly #watching = new Map<string, Watching | undefined>();
  #closed = false;

  constructor(
    private readonly context: () => Context,
    private readonly watches: Watches,
    readonly viewer: Viewer,
    private readonly kinds: readonly ListKind[],
    private readonly notify: (method: string, params?: JsonObject) => void,
    private readonly onClose: () => void,
  ) {}

  get uris(): string[] {
    return [...this.#watching.keys()];
  }

  /** Answers why not, if the resource cannot be watched. Watching it again checks it again. */
  async watch(uri: string): Promise<RpcError | undefined> {
    if (this.#closed) return undefined;
    if (!this.#watching.has(uri)) this.#watching.set(uri, undefined);
    let refusal: RpcError | undefined;
    try {
      const target = await subscribable(this.context(), this.viewer, uri);
      if (!this.#watching.has(uri)) return undefined;
      const { shelf, owner } = target.source;
      const watching = this.watches.join(shelf.name, shelf.upstream.watcher(owner), target.name, (params) =>
        this.#updated(target, params),
      );
      this.#watching.get(uri)?.stop();
      this.#watching.set(uri, watching);
      refusal = await within(ESTABLISH_MS, watching.established);
    } catch (stop) {
      if (!(stop instanceof Stop)) throw stop;
      refusal = stop.replyTo("resources/subscribe").error;
    }
    if (refusal) this.unwatch(uri);
    return refusal;
  }

  unwatch(uri: string): void {
    this.#watching.get(uri)?.stop();
    this.#watching.delete(uri);
  }

  #updated({ source: { shelf, uris } }: Target, { _meta, ...params }: JsonObject): void {
    const { policy, suspensions } = this.context();
    const { caller } = this.viewer;
    const uri = String(params.uri);
    // The update may name a resource below the one that was checked, and the rules may have changed since.
    if (suspensions.has(caller.id) || policy.checkResource(caller, shelf.name, uri) !== "allowed") return;
    const { [Meta.subscriptionId]: _upstreams, ...meta } = objectOf(_meta);
    this.notify(Notice.updated, {
      ...params,
      uri: uris?.add(uri) ?? uri,
      _meta: Object.keys(meta).length > 0 ? meta : undefined,
    });
  }

  /** Without `shelf`, the config has changed. With `ownerKey`, only one owner's list has. */
  listsChanged(kinds: readonly ListKind[], shelf?: Shelf, ownerKey?: string): void {
    const { viewer } = this;
    if (shelf) {
      if ((viewer.route ?? shelf.name) !== shelf.name || !this.context().policy.reaches(viewer.caller, shelf.name))
        return;
      if (ownerKey !== undefined && shelf.upstream.credentials.ownerOf(viewer).key !== ownerKey) return;
    }
    for (const kind of kinds) if (this.kinds.includes(kind)) this.notify(`notifications/${kind}/list_changed`);
  }

  close(): void {
    this.#closed = true;
    for (const uri of this.uris) this.unwatch(uri);
    this.onClose();
  }
}
