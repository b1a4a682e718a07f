import type { RedactRule } from "../../../config/sections/results.ts";
import { MIN_SECRET_LENGTH, urlSpellings, wholeWords } from "../../../telemetry/secret-set.ts";
import { type Detector, matching, type Range } from "./detector.ts";

/** A number in groups may be followed by another, such as a date. The longest run of groups that is valid counts. */
function validGroups(isValid: (compact: string) => boolean): (found: string) => number {
  return (found) => {
    for (let end = found.length; end > 0; end--) {
      if (!/\w/.test(found.charAt(end)) && isValid(found.slice(0, end).replace(/\W/g, ""))) return end;
    }
    return 0;
  };
}

/** Each network's prefixes at its own lengths, which keeps out time stamps and most ids. */
const CARD_NETWORKS = new RegExp(
  `^(?:${[
    /4\d{12}(?:\d{3}){0,2}/, // Visa
    /(?:5[1-5]|2[2-7])\d{14}/, // Mastercard, Mir
    /3[47]\d{13}/, // American Express
    /3[0689]\d{12}(?:\d\d)?/, // Diners Club
    /35\d{14,17}|(?:2131|1800)\d{11}/, // JCB
    /6\d{15,18}/, // Discover, UnionPay, RuPay
    /(?:50(?:18|20|38)|5[6-8]\d\d|6304|6759|676[1-3])\d{8,15}/, // Maestro
  ]
    .map(({ source }) => source)
    .join("|")})$`,
);

function passesLuhn(digits: string): boolean {
  let sum = 0;
  for (let at = digits.length - 1, doubles = false; at >= 0; at--, doubles = !doubles) {
    const value = Number(digits[at]) * (doubles ? 2 : 1);
    sum += value > 9 ? value - 9 : value;
  }
  return sum % 10 === 0;
}

/** ISO 13616: with its first four characters moved to the end, and letters as 10 to 35, it leaves 1 modulo 97. */
function isIban(text: string): boolean {
  let rest = 0;
  for (const character of text.slice(4) + text.slice(0, 4)) {
    const value = Number.parseInt(character, 36);
    rest = (rest * (value > 9 ? 100 : 10) + value) % 97;
  }
  return rest === 1 && text.length >= 15 && text.length <= 34 && !/^[a-f\d]{20,}$/.test(text);
}

const IBAN_COUNTRIES =
  "AD AE AL AT AZ BA BE BG BH BI BR BY CH CR CY CZ DE DJ DK DO EE EG ES FI FK FO FR GB GE GI GL GR GT HN HR HU IE IL IQ IS IT JO KW KZ LB LC LI LT LU LV LY MC MD ME MK MN MR MT MU NI NL NO OM PK PL PS PT QA RO RS RU SA SC SD SE SI SK SM SO ST SV TL TN TR UA VA VG XK YE";

// Every repetition is bounded, so the time is linear in the text.
const PATTERNS = {
  cards: matching(
    // Not the digits of a fraction, nor part of a UUID.
    /(?<![A-Za-z\d]|\d\.|[\da-f]{4}-)(?:\d{12,19}|\d{4}([ \u00a0-])\d{4,6}(?:\1\d{1,5}){1,3})(?![A-Za-z\d]|\.\d*[1-9]|-[\da-f]{4})/g,
    validGroups((digits) => CARD_NETWORKS.test(digits) && passesLuhn(digits)),
  ),
  iban: matching(
    new RegExp(
      `\\b(?:${IBAN_COUNTRIES.replaceAll(" ", "|")})\\d\\d(?:[A-Z\\d]{11,30}|(?:[ \\u00a0][A-Z\\d]{1,4}){3,8})\\b`,
      "gi",
    ),
    validGroups(isIban),
  ),
  ssn: matching(/(?<![A-Za-z\d]|\d-)(?!000|666|9)\d{3}([ -])(?!00)\d\d\1(?!0000)\d{4}(?![A-Za-z\d]|-\d)/g),
};

const LOCAL_PART = /[\p{Script=Latin}\d_%+][\p{Script=Latin}\d_%+.'-]*$/u;
/** Not a version, as in `pkg@1.2.0-rc.next`, nor a file, as in `logo@2x.png`. */
const DOMAIN =
  /(?!v?\d+\.(?:\d+|x)\b)(?:[\p{Script=Latin}\d-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg|webp|js|json|css|tgz|service)\b)[A-Za-z]{2,24}/uy;
/** What follows the host in scp's `user@host:dir/file`. A port or a password after an address is no path. */
const REMOTE_PATH = /:(?:[/~]|[\w.-]{1,100}(?:\/[\w.~-]|\.git\b))/y;

/** Whether `user@host` is a login, as git, ssh and scp write one. */
function isLogin(text: string, start: number, user: string, end: number): boolean {
  REMOTE_PATH.lastIndex = end;
  if (user === "git" && /^[:/]\S/.test(text.slice(end, end + 2))) return true;
  return REMOTE_PATH.test(text) || /(?:ssh|sftp|rsync):\/\/$/.test(text.slice(Math.max(0, start - 8), start));
}

function findEmails(text: string): Range[] {
  const ranges: Range[] = [];
  for (let at = text.indexOf("@"); at >= 0; at = text.indexOf("@", at + 1)) {
    DOMAIN.lastIndex = at + 1;
    const local = DOMAIN.test(text) && LOCAL_PART.exec(text.slice(Math.max(0, at - 64), at))?.[0];
    if (local && !isLogin(text, at - local.length, local, DOMAIN.lastIndex))
      ranges.push([at - local.length, DOMAIN.lastIndex]);
  }
  return ranges;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's codes start with one
const TERMINAL_CODE = /\x1b\[[\d;]{0,32}[A-Za-z]/g;

/** A colour code ends in a letter, which would seem to be part of what follows it. */
function withoutTerminalCodes(find: Detector["find"]): Detector["find"] {
  return (text, key) =>
    find(text.includes("\x1b") ? text.replace(TERMINAL_CODE, ({ length }) => " ".repeat(length)) : text, key);
}

function occurrences(text: string, wanted: string): Range[] {
  const ranges: Range[] = [];
  for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + wanted.length))
    ranges.push([at, at + wanted.length]);
  return ranges;
}

/** Among the credentials, a JWT's header and dot stand for every token that begins with them. */
const JWT_HEAD = /^eyJ[\w-]+\.$/;

function credentialsDetector(given: readonly string[]): Detector {
  const credentials = given.filter((one) => !JWT_HEAD.test(one));
  const heads = given.filter((one) => JWT_HEAD.test(one)).map((head) => head.slice(0, -1));
  const findTokens =
    heads.length > 0 ? matching(new RegExp(`(?:${heads.join("|")})\\.[\\w-]+\\.[\\w-]+`, "g")) : () => [];
  const spellings = (isShort: boolean): string[] => [
    ...new Set(credentials.filter(({ length }) => length < MIN_SECRET_LENGTH === isShort).flatMap(urlSpellings)),
  ];
  const [short, long] = [spellings(true), spellings(false)];
  const findShort = short.length > 0 ? matching(wholeWords(short)) : () => [];
  return {
    name: "credentials",
    minLength: Math.min(...[...short, ...long, ...heads].map(({ length }) => length), MIN_SECRET_LENGTH),
    find(text) {
      const found = long.some((form) => text.includes(form)) ? long.flatMap((form) => occurrences(text, form)) : [];
      return short.length + heads.length > 0 ? found.concat(findShort(text), findTokens(text)) : found;
    },
  };
}

async function patternDetector(name: string, source: string): Promise<Detector> {
  const pattern = (await import("re2js")).RE2JS.compile(source);
  return {
    name,
    minLength: 1,
    find(text) {
      const ranges: Range[] = [];
      for (const matcher = pattern.matcher(text); matcher.find(); ) {
        if (matcher.end() > matcher.start()) ranges.push([matcher.start(), matcher.end()]);
      }
      return ranges;
    },
  };
}

const MIN_LENGTHS = { secrets: 16, cards: 12, iban: 15, ssn: 11, email: "a@b.co".length };

const compiled = new WeakMap<object, Promise<Detector>>();
const builtIn = new Map<string, Promise<Detector>>();

async function builtInDetector(name: keyof typeof MIN_LENGTHS): Promise<Detector> {
  const find =
    name === "secrets" ? (await import("./key-formats.ts")).findKeys : name === "email" ? findEmails : PATTERNS[name];
  return { name, minLength: MIN_LENGTHS[name], find: withoutTerminalCodes(find) };
}

/** In the order of the rules. A library is loaded when a rule first needs it. */
export function detectorsFor(rules: readonly RedactRule[], credentials: readonly string[]): Promise<Detector[]> {
  return Promise.all(
    rules.map((rule) => {
      if (typeof rule === "object")
        return compiled.getOrInsertComputed(rule, () => patternDetector(rule.name, rule.pattern));
      if (rule === "credentials") return credentialsDetector(credentials);
      return builtIn.getOrInsertComputed(rule, () => builtInDetector(rule));
    }),
  );
}
