import type { Exchange } from "../exchange.ts";
import type { Failure } from "../failure.ts";
import type { Endpoint } from "./endpoint.ts";
import { holdsAnswer, statusFailure } from "./http-status.ts";
import { ReplyReader } from "./reply-reader.ts";
import type { HttpReply } from "./transit.ts";
import type { Inbox, Wire } from "./wire.ts";

class ModernReader extends ReplyReader {
  protected refusal(reply: HttpReply): Failure | undefined {
    return holdsAnswer(reply, this.exchange, false) ? undefined : statusFailure(reply);
  }
}

/** Streamable HTTP of 2026-07-28: each request stands alone. */
export class ModernHttpWire implements Wire {
  readonly transport = "http";
  readonly cancelsByClosing = true;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly inbox: Inbox,
  ) {}

  request(body: string, exchange: Exchange): void {
    const { owner, headers = {} } = exchange.request;
    const request = { method: "POST", target: this.endpoint.target, headers, body } as const;
    exchange.transit = this.endpoint.open(request, owner, new ModernReader(this.inbox, exchange));
  }

  /** This revision has no notifications or responses from client to server. */
  async post(): Promise<void> {}

  async close(): Promise<void> {}
}
