import { afterAll, expect, test } from "bun:test";
import { join } from "node:path";
import { compileCondition } from "../../src/config/condition.ts";
import { cleanUp } from "../support/scratch.ts";
import { load, UPSTREAM } from "./support.ts";

afterAll(cleanUp);

test("a condition reads args and caller, and throws on a missing key", () => {
  const condition = compileCondition("args.tenant == caller.claims.tenant").evaluate;
  const caller = { claims: { tenant: "acme" } };
  expect(condition({ args: { tenant: "acme" }, caller })).toBe(true);
  expect(condition({ args: { tenant: "other" }, caller })).toBe(false);
  expect(() => condition({ args: {}, caller })).toThrow("tenant");
});

test.each([
  ["", false],
  [", when: args.a == 1", true],
])("the CEL library is loaded only for a config with a condition: %#", async (when, loaded) => {
  const { files } = await load(`${UPSTREAM}access: [{ allow: ["*"]${when} }]`);
  const script = `const { loadConfig } = await import(process.argv[1]);
    await loadConfig(process.argv[2]);
    console.write(String(Object.keys(require.cache).some((path) => path.includes("cel-js"))));`;
  const loader = join(import.meta.dir, "../../src/config/load.ts");
  expect(Bun.spawnSync([process.execPath, "-e", script, loader, files[0]]).stdout.toString()).toBe(String(loaded));
});
