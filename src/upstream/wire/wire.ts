import type { Owner } from "../call.ts";
import type { Exchange } from "../exchange.ts";
import type { Failure } from "../failure.ts";

export type Transport = "http" | "sse" | "stdio";

export interface Inbox {
  /** `origin` is the request on whose own stream the text arrived. Answers whether it was JSON-RPC. */
  receive(text: string, origin?: Exchange): boolean;
  /** The wire can carry nothing more. */
  broke(failure: Failure): void;
}

/** Carries JSON-RPC text to and from one upstream. */
export interface Wire {
  readonly transport: Transport;
  /** Settles once requests may be sent. */
  readonly opened?: Promise<void>;
  /** Whether dropping a request's connection is all that cancelling takes. */
  readonly cancelsByClosing?: boolean;
  /** Whether the server has shown that it keeps no session, so that all callers can share the wire. */
  readonly sessionless?: boolean;
  /** Fails the exchange if it cannot be delivered. */
  request(text: string, exchange: Exchange): void;
  /** Sends a notification or a response. Resolves when it is delivered or has failed. */
  post(text: string, owner: Owner): Promise<void>;
  /** Tells the wire the version that `initialize` settled on. */
  negotiated?(version: string): void;
  /** Starts to listen for messages that belong to no request. */
  listen?(owner: () => Owner): Promise<void>;
  close(owner: Owner): Promise<void>;
}

export type Dial = (inbox: Inbox) => Wire;
