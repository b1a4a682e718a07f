import type { Server } from "bun";
import type { Edge } from "../downstream/edge.ts";
import { log } from "../telemetry/log.ts";
import type { Assembly } from "./assembly.ts";

const POLL_MS = 20;
/** Of the grace period, the share for which the port stays open to take answers to questions. */
const ANSWER_SHARE = 0.8;
const FLUSH_MS = 1000;

async function until(isDone: () => boolean, deadline: number): Promise<void> {
  while (!isDone() && Date.now() < deadline) await Bun.sleep(POLL_MS);
}

/** Stops serving without failing a call, as far as `shutdownGrace` allows. Readiness must already be off. */
export async function drain(
  server: Server<undefined>,
  edge: Edge,
  assembly: Assembly,
  isBalanced: boolean,
): Promise<void> {
  const { gateway, shelves } = assembly;
  const { shutdownDelay, shutdownGrace } = gateway.context.config;
  const questions = (): number => shelves.parking.size + edge.dialog.questions.size;
  const calls = (): number => gateway.inFlight + edge.dialog.running.size + shelves.forwarder.serving;

  // A load balancer goes on sending requests until it has heard that this replica is leaving.
  edge.draining = true;
  if (isBalanced) await Bun.sleep(shutdownDelay);
  const began = Date.now();
  await until(() => questions() === 0, began + shutdownGrace * ANSWER_SHARE);

  void server.stop();
  await until(() => {
    edge.streams.endIdle();
    return questions() + calls() + server.pendingRequests === 0;
  }, began + shutdownGrace);

  if (questions() + calls() > 0)
    log.warn({ calls: calls(), questions: questions() }, "shutdownGrace is over; ending what is left");
  await shelves.close();
  await until(() => gateway.inFlight === 0, Date.now() + FLUSH_MS);
  edge.streams.close();
  await until(() => server.pendingRequests === 0, Date.now() + FLUSH_MS);
  void server.stop(true);
}
