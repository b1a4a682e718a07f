import type { EventSourceMessage } from "eventsource-parser";
import type { Exchange } from "../exchange.ts";
import { Failure } from "../failure.ts";
import { statusFailure } from "./http-status.ts";
import type { HttpReply, Reader } from "./transit.ts";
import type { Inbox } from "./wire.ts";

/** How long a stream may stay open after its reply. Ending by itself keeps the connection for the next call. */
const LINGER_MS = 1000;

/** Reads the reply to a POSTed request, in either form of Streamable HTTP. */
export abstract class ReplyReader implements Reader {
  #linger: Timer | undefined;

  constructor(
    protected readonly inbox: Inbox,
    protected readonly exchange: Exchange,
  ) {}

  /** For a status of 300 or more: a failure, or undefined if the body is the reply. */
  protected abstract refusal(reply: HttpReply): Failure | undefined;

  /** The request was accepted, and its response has ended without a reply. */
  protected unanswered(failure: Failure, _reply?: HttpReply): void {
    this.exchange.fail(failure);
  }

  event({ event, data }: EventSourceMessage): void {
    const { exchange } = this;
    if (event === "endpoint") exchange.fail(new Failure("mismatch", "it answered with an HTTP+SSE stream"));
    else this.inbox.receive(data, exchange);
    if (exchange.settled) this.#linger ??= setTimeout(() => exchange.transit?.abort(), LINGER_MS);
  }

  done(reply: HttpReply): void {
    clearTimeout(this.#linger);
    const refusal = reply.status >= 300 ? this.refusal(reply) : undefined;
    if (refusal) this.exchange.fail(refusal);
    else if (reply.body) this.inbox.receive(reply.body, this.exchange);
    if (!this.exchange.settled) this.unanswered(statusFailure(reply), reply);
  }

  fail(failure: Failure): void {
    clearTimeout(this.#linger);
    if (!this.exchange.settled) this.unanswered(failure);
  }
}
