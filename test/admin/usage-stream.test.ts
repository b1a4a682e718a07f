import { afterEach, expect, test } from "bun:test";
import { DAY_MS, dayOf } from "../../src/store/meter.ts";
import { StoreUnavailable } from "../../src/store/store.ts";
import { deadUrl } from "../cli/support.ts";
import { runProxy } from "../support/proxy.ts";
import { cleanUp } from "../support/scratch.ts";

afterEach(cleanUp);

const DAYS = [2, 1, 0].map((age) => dayOf(Date.now() - age * DAY_MS));

async function withLedger() {
  const proxy = await runProxy({ upstreams: { a: { url: deadUrl() } } }, { ready: false });
  const { meter } = proxy.state.store;
  for (const day of DAYS)
    for (let n = 0; n < 1200; n++) meter.submit(["record", Date.parse(day), `c${n}  a/t`, 1, n * 1e6]);
  await meter.settled();
  return { meter, url: `${proxy.admin}api/v1/usage?from=${DAYS[0]}&by=day,caller` };
}

test("a report of many parts is whole and in order, as JSON and as CSV", async () => {
  const { url } = await withLedger();
  const expected = DAYS.flatMap((day) => Array.from({ length: 1200 }, (_, n) => `${day},c${1199 - n},1,${1199 - n}`));
  const { rows, total } = await (await fetch(url)).json();
  expect(rows.map(({ day, caller, calls, cost }) => [day, caller, calls, cost].join())).toEqual(expected);
  expect(total).toMatchObject({ calls: 3600, cost: 3 * 600 * 1199 });
  expect((await (await fetch(`${url}&daily=true&caller=c2`)).json()).days).toEqual(
    DAYS.map((day) => ({ day, calls: 1, cost: 2, exactCost: "2" })),
  );
  expect(await (await fetch(`${url}&format=csv`)).text()).toBe(`day,caller,calls,cost\n${expected.join("\n")}\n`);
});

test("a store that fails midway breaks the download, which is never taken for the whole bill", async () => {
  const { meter, url } = await withLedger();
  const read = meter.ledger.bind(meter);
  meter.ledger = (day) => (day === DAYS[1] ? Promise.reject(new StoreUnavailable("down")) : read(day));
  await expect(fetch(`${url}&format=csv`).then((response) => response.text())).rejects.toThrow();
  expect((await fetch(url.replace(DAYS[0], DAYS[1]))).status).toBe(503);
});
