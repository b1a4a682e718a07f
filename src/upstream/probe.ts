import type { Owner } from "./call.ts";
import type { Connection } from "./connection.ts";
import { asFailure, Failure } from "./failure.ts";
import { Session } from "./legacy/session.ts";
import type { Era, Link, Site } from "./link.ts";
import { ModernLink } from "./modern-link.ts";
import type { Endpoint } from "./wire/endpoint.ts";
import { LegacyHttpWire } from "./wire/legacy-http.ts";
import { ModernHttpWire } from "./wire/modern-http.ts";
import { SseWire } from "./wire/sse.ts";
import { StdioWire } from "./wire/stdio.ts";
import type { Transport } from "./wire/wire.ts";

export interface Verdict {
  transport: Transport;
  era: Era;
}

/** How long a guess gets while others wait their turn. One that stays silent gets the full time afterwards. */
const GUESS_MS = 3000;

const GUESSES: Verdict[] = [
  { transport: "http", era: "modern" },
  { transport: "http", era: "legacy" },
  { transport: "sse", era: "legacy" },
  { transport: "stdio", era: "modern" },
  { transport: "stdio", era: "legacy" },
];

/** Finds out what an upstream speaks, and connects to it. */
export class Prober {
  /** What it spoke last time. */
  verdict: Verdict | undefined;

  constructor(
    private readonly site: Site,
    private readonly endpoint: Endpoint | undefined,
  ) {}

  #dial({ transport, era }: Verdict, owner: Owner): Connection {
    const { site, endpoint } = this;
    return site.connect((inbox) => {
      if (!endpoint) return new StdioWire(site.name, site.config, site.limits, inbox);
      if (transport === "sse") return new SseWire(endpoint, inbox, owner, site.config.endpointPrefix);
      return era === "modern" ? new ModernHttpWire(endpoint, inbox) : new LegacyHttpWire(endpoint, inbox);
    }, owner);
  }

  /** One more session with an upstream that is known to be legacy. */
  session(transport: Transport, owner: Owner): Session {
    return new Session(this.site, this.#dial({ transport, era: "legacy" }, owner), this.site.config.connectTimeout);
  }

  #guesses(): Verdict[] {
    const { transport, protocol } = this.site.config;
    const allowed = GUESSES.filter(
      (guess) =>
        (protocol === "auto" || protocol === guess.era) &&
        (this.endpoint
          ? guess.transport !== "stdio" && (transport === "auto" || transport === guess.transport)
          : guess.transport === "stdio"),
    );
    // Over HTTP a wrong guess costs a moment, and starting afresh is how an upgraded server is noticed.
    const remembered = this.verdict && this.#slow ? [this.verdict] : [];
    return [...new Set([...remembered, ...allowed])];
  }

  /** Whether a wrong guess has made this upstream hang or exit. */
  #slow = false;

  async connect(owner: Owner): Promise<Link> {
    this.endpoint?.forgetRedirect();
    const { connectTimeout } = this.site.config;
    const queue = this.#guesses();
    const hurried = new Set<Verdict>();
    const failures: Failure[] = [];
    let child: Connection | undefined;
    for (let guess = queue.shift(); guess; guess = queue.shift()) {
      // A child may be slow to start, and killing it helps nobody; only the discovery that old ones ignore is hurried.
      const mayIgnore = guess.transport !== "stdio" || (guess.era === "modern" && guess !== this.verdict);
      const hurry = mayIgnore && queue.length > 0 && !hurried.has(guess) && connectTimeout > GUESS_MS;
      const ms = hurry ? GUESS_MS : connectTimeout;
      const reused = child;
      const connection = reused ?? this.#dial(guess, owner);
      child = undefined;
      try {
        const link = await (guess.era === "modern"
          ? ModernLink.open(this.site, connection, ms)
          : new Session(this.site, connection, ms).ready);
        this.verdict = guess;
        return link;
      } catch (error) {
        const failure = asFailure(error).beforeSending();
        // A child that only refused the discovery can go on to the handshake.
        if (guess.transport === "stdio" && failure.kind === "mismatch" && !connection.ended && queue.length > 0)
          child = connection;
        else connection.close(failure);
        if (failure.kind === "unreachable" && this.endpoint) throw failure;
        if (failure.kind === "timeout" || (guess.transport === "stdio" && !child)) this.#slow = true;
        if (reused) queue.unshift(guess);
        else if (hurry && failure.kind === "timeout") {
          hurried.add(guess);
          queue.push(guess);
        } else failures.push(failure);
      }
    }
    throw mostTelling(failures);
  }
}

/** A wrong guess fails as a mismatch, so any other failure is more likely to be the real cause. */
function mostTelling(failures: Failure[]): Failure {
  const telling =
    failures.find(({ kind }) => kind === "denied") ?? failures.findLast(({ kind }) => kind !== "mismatch");
  if (telling) return telling;
  const answers = [...new Set(failures.map(({ message }) => message))].join("; ");
  return new Failure("mismatch", `no MCP server was found there (${answers})`);
}
