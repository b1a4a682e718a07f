import { LARGE_FROM } from "../protocol/large-json.ts";
import { onOneLine, type Payload } from "../runtime/payload.ts";
import type { AuthenticatedRequest } from "./request.ts";
import { ResponseStream } from "./response-stream.ts";

const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

/** A response of server-sent events. */
export class EventStream extends ResponseStream {
  constructor(incoming: AuthenticatedRequest, onClose: (aborted: boolean) => void) {
    super(incoming, { headers: HEADERS }, onClose);
  }

  send(data: Payload, event = "message"): void {
    const pieces = onOneLine(data);
    const isSmall = typeof data === "string" && data.length < LARGE_FROM;
    this.write(isSmall ? [`event: ${event}\ndata: ${pieces[0]}\n\n`] : [`event: ${event}\ndata: `, ...pieces, "\n\n"]);
  }

  /** Sends the headers, or keeps intermediaries from closing an idle stream. */
  keepAlive(): void {
    if (this.backlog === 0) this.write([": keep-alive\n\n"]);
  }
}
