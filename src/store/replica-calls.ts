import { within } from "../protocol/waiting.ts";
import type { Bus } from "./store.ts";

const ANSWER_WAIT_MS = 4000;

interface Packet<T> {
  id: number;
  from: string;
  body: T;
}

/** Short requests between replicas that want an answer, on one topic of the bus. */
export class ReplicaCalls<Request, Answer> {
  readonly #waiting = new Map<number, (answer: { body: Answer }) => void>();
  #lastId = 0;

  constructor(
    private readonly bus: Bus,
    private readonly topic: string,
    handle: (request: Request) => Answer | Promise<Answer>,
  ) {
    bus.on<Packet<Request>>(topic, async ({ id, from, body }) => {
      const packet: Packet<Answer> = { id, from: bus.replica, body: await handle(body) };
      await bus.send(from, `${topic}-answer`, packet).catch(() => {});
    });
    bus.on<Packet<Answer>>(`${topic}-answer`, (packet) => this.#waiting.get(packet.id)?.(packet));
  }

  /** "gone": nobody listens there, so nothing arrived. "silent": no answer came, and the request may have arrived. */
  async ask(replica: string, body: Request): Promise<{ body: Answer } | "gone" | "silent"> {
    const id = ++this.#lastId;
    const { promise, resolve } = Promise.withResolvers<{ body: Answer }>();
    this.#waiting.set(id, resolve);
    try {
      if (!(await this.bus.send(replica, this.topic, { id, from: this.bus.replica, body } satisfies Packet<Request>)))
        return "gone";
      return (await within(ANSWER_WAIT_MS, promise)) ?? "silent";
    } catch {
      return "silent";
    } finally {
      this.#waiting.delete(id);
    }
  }
}
