// Hosts secretlint's rules through the interface that its docs give to their authors. Its engine is asynchronous, and
// sets up every rule anew for each text, of which a result has millions.
import { rules } from "@secretlint/secretlint-rule-preset-recommend";
import type {
  SecretLintRuleReportDescriptor as Report,
  SecretLintRuleContext,
  SecretLintSourceCode,
} from "@secretlint/types";
import { matching, type Range } from "./detector.ts";

let reports: Report[] = [];

const context: SecretLintRuleContext = {
  sharedOptions: {},
  createTranslator: () => (id, data) => ({ message: "", messageId: String(id), data }),
  report: (report) => void reports.push(report),
  ignore() {},
};

/** A result has no file name, and only the filter asks for lines and columns. */
const sourceOf = (content: unknown) => ({ content, ext: "", contentType: "text" }) as SecretLintSourceCode;

/**
 * The patterns that a rule searches for, which it shows on a text that can do nothing else. A rule reports only their
 * matches, but it copies or compiles them for each text, which for a short one takes far longer than the search.
 */
function patternsOf(scan: (source: SecretLintSourceCode) => unknown): RegExp[] {
  const patterns: RegExp[] = [];
  const matchAll = ({ source, flags }: RegExp): [] => {
    patterns.push(new RegExp(source, flags.replace("g", "")));
    return [];
  };
  scan(sourceOf(Object.assign(Object.create(null), { matchAll })));
  return patterns;
}

/** A filter would obey `secretlint-disable` comments in the text. */
const scanners = rules
  .filter(({ meta }) => meta.type === "scanner")
  .flatMap((rule) => rule.create(context, { enableIDScanRule: true }).file ?? [])
  .map((scan) => ({ scan, patterns: patternsOf(scan) }));

/** Formats that the rule set lacks, or finds only in part. */
const OTHERS = [
  /AIza[\w-]{35}(?![\w-])|GOCSPX-[\w-]{28}|ya29\.[\w-]{30,}/, // Google
  /eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}/, // A signed JWT
  /AccountKey=[A-Za-z\d+/]{86}==/, // Azure
  /do[opr]_v1_[\da-f]{64}/, // DigitalOcean
  /pypi-AgE[\w-]{50,}/,
  /ATATT3[\w=-]{100,}/, // Atlassian
  /whsec_[A-Za-z\d+/=]{32,}/, // Stripe's webhooks
  /SG\.[\w-]{22}\.[\w-]{43}/, // SendGrid
  /\d{8,10}:AA[\w-]{33}/, // Telegram
  /(?:rediss?|amqps?):\/\/[^\s:@/]{0,64}:[^\s@/]{8,256}(?=@)/,
];
const findOthers = matching(new RegExp(`(?<![\\w-])(?:${OTHERS.map(({ source }) => source).join("|")})`, "g"));

/** The rules skip a key that touches a letter. One may, in Chinese or Thai text, or after an escape in a URL. */
const SEPARATORS = /[^\0-\u024f\s]+|%(?:2[02]|3[AD])/g;

/** Some rules report the secret's length from where its label starts. */
function rangeOf(text: string, { message, range: [start, end] }: Report): Range {
  const secret = Object.values(message.data ?? {}).find(
    (value) => typeof value === "string" && value.length === end - start,
  );
  const at = typeof secret === "string" ? Math.max(start, text.indexOf(secret, start)) : start;
  return [at, at + end - start];
}

export function findKeys(text: string, key = ""): Range[] {
  // No key is shorter or lacks letters, and most strings need no more than this test.
  if (!/[A-Za-z]{2}/.test(text) || !/\S{16}/.test(text)) return [];
  // AWS's secret keys are known only by their label.
  const label = /secret/i.test(key) ? `${key}=` : "";
  const separated = text.replace(SEPARATORS, ({ length }) => "\ufffd".repeat(length));
  const content = label + separated;
  reports = [];
  for (const { scan, patterns } of scanners)
    if (patterns.some((pattern) => pattern.test(content))) void scan(sourceOf(content));
  const reported = reports
    .filter(({ message }) => message.messageId !== "AWSAccountID")
    .map((one) => rangeOf(content, one));
  return [
    ...reported.map(([start, end]): Range => [Math.max(0, start - label.length), Math.max(0, end - label.length)]),
    ...findOthers(separated),
  ].filter(([start, end]) => end > start);
}
