import { afterAll, expect, test } from "bun:test";
import { cleanUp } from "../support/scratch.ts";
import { load, UPSTREAM } from "./support.ts";

afterAll(cleanUp);

const KEYS = "keys: [{ caller: alice, key: k1 }, { caller: ci, key: k2, groups: [bots] }]";
const JWT = "jwt: [{ issuer: 'https://id.example.com', audience: a }]";
const POLICY = `access: [{ groups: [bot, bots], deny: ["*"] }, { callers: ["a*", "z*", bots], allow: ["*"] }]
budgets: [{ name: b, concurrent: 1, callers: [alcie], overrides: [{ groups: [staff], concurrent: 2 }] }]`;
const warningsOf = async (files) => (await load(files)).warnings.map(({ path, message }) => `${path}: ${message}`);

test("a caller or group that no key has is pointed out, with the likely name", async () => {
  expect(await warningsOf(`${UPSTREAM}dataDir: false\nauth: { ${KEYS} }\n${POLICY}`)).toEqual([
    'access[0].groups[0]: applies to nobody: no key has the group "bot"; did you mean "bots"?',
    'access[1].callers[1]: applies to nobody: no key has the caller "z*"',
    'access[1].callers[2]: applies to nobody: no key has the caller "bots"; did you mean groups: [bots]?',
    'budgets[0].callers[0]: applies to nobody: no key has the caller "alcie"; did you mean "alice"?',
    'budgets[0].overrides[0].groups[0]: applies to nobody: no key has the group "staff"',
  ]);
});

test("with an issuer, any name may exist", async () => {
  expect(await warningsOf(`${UPSTREAM}auth: { ${KEYS}, ${JWT} }\n${POLICY}`)).toEqual([]);
});

test.each([
  [`auth: { ${KEYS} }`, "per-caller"],
  [`auth: { ${JWT} }`, "per-caller"],
  ["", undefined],
  [`auth: { ${KEYS} }\nupstreams: { browser: { sessions: shared } }`, "shared"],
])("an included command with no sessions, under %j, gets %p and no warning", async (text, sessions) => {
  const files = { "c.yaml": `include: [mcp.json]\n${text}`, "mcp.json": { mcpServers: { browser: { command: "x" } } } };
  const { config, warnings } = await load(files);
  expect([config.upstreams.browser.sessions, warnings]).toEqual([sessions, []]);
});

test.each([
  ["", 1],
  [", sessions: per-caller", 0],
])("a command with roots%s gives %d warnings", async (more, count) => {
  const files = { "c.yaml": `upstreams: { files: { command: x, roots: true${more} } }` };
  expect(await warningsOf(files)).toEqual(Array(count).fill(expect.stringContaining("sessions: per-caller")));
});

const remote = (oauth) => `upstreams: { crm: { url: "https://crm.example.com", oauth: { ${oauth} } } }\n`;

test("accounts on an open address want a publicUrl", async () => {
  const config = `${remote("grant: authorization_code")}auth: { ${KEYS} }\nlisten: 0.0.0.0:8080\n`;
  expect(await warningsOf(config)).toEqual([expect.stringContaining("set publicUrl")]);
  expect(await warningsOf(`${config}publicUrl: https://mcp.example.com`)).toEqual([]);
});
