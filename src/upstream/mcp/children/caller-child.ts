import { hasEnded } from "../../../protocol/tasks.ts";
import { MODERN_VERSION } from "../../../protocol/versions.ts";
import { asUpstreamError, type UpstreamError } from "../../errors.ts";
import type { Owner, UpstreamCall, UpstreamReply } from "../../upstream.ts";
import { type AdapterContext, awaitConnection, type UpstreamAdapter } from "../adapter.ts";
import { discoverCapabilities, ModernAdapter } from "../modern-adapter.ts";
import type { RpcConnection } from "../rpc-connection.ts";

/** One caller's child of a server that speaks 2026-07-28. The pool holds it as it does a session. */
export class CallerChild implements UpstreamAdapter {
  readonly era = "modern";
  readonly version = MODERN_VERSION;
  lastUsed = performance.now();
  isReady = false;
  /** Why it did not start. */
  refusal: UpstreamError | undefined;
  #uses = 0;
  /** The tasks that it is running, each with when it was last heard of. */
  readonly #tasks = new Map<unknown, number>();
  readonly ready: Promise<ModernAdapter>;

  constructor(
    private readonly context: AdapterContext,
    readonly connection: RpcConnection,
  ) {
    this.ready = discoverCapabilities(connection, context.config.connectTimeout).then(
      (capabilities) => {
        this.isReady = true;
        return ModernAdapter.open(context, connection, capabilities);
      },
      (error) => {
        this.refusal = asUpstreamError(error).beforeSending();
        throw this.refusal;
      },
    );
    this.ready.catch((failure) => connection.close(failure));
  }

  get idle(): boolean {
    // A task that has been given up is never heard of again.
    const before = Date.now() - this.context.config.sessionIdleTimeout;
    for (const [id, at] of this.#tasks) if (at < before) this.#tasks.delete(id);
    return this.#uses === 0 && this.#tasks.size === 0;
  }

  #noteTask({ method, params }: UpstreamCall, { result }: UpstreamReply): void {
    const isAboutTask = method.startsWith("tasks/");
    if (!isAboutTask && result?.outline.resultType !== "task") return;
    const id = isAboutTask ? params.taskId : result?.outline.taskId;
    if (method === "tasks/cancel" || hasEnded(result?.outline.status)) this.#tasks.delete(id);
    else if (result) this.#tasks.set(id, Date.now());
  }

  serves({ key }: Owner): boolean {
    return key === this.connection.owner.key;
  }

  async send(call: UpstreamCall): Promise<UpstreamReply> {
    this.#uses++;
    try {
      const reply = await (await awaitConnection(this.ready, call, this.context.config, "timeout")).send(call);
      this.#noteTask(call, reply);
      return reply;
    } finally {
      this.#uses--;
      this.lastUsed = performance.now();
    }
  }

  async check(): Promise<void> {
    await (await this.ready).check();
  }
}
