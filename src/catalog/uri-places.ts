// Where a result has URIs: in what a resource holds, and in the blocks of a tool's content or a prompt's messages.
import { Insertions } from "../protocol/insertions.ts";
import { Place, Words } from "../protocol/json-places.ts";

/** MCP Apps hosts look for `ui://`, and skills should have `skill://`, so these stay in front. */
export const KEPT_SCHEMES = ["ui://", "skill://"];
/** In a block, a link to the web is the client's to follow. */
const WEB_SCHEMES = ["http:", "https:"];
const SCHEMES = new Words([
  ...KEPT_SCHEMES.map((text) => ({ text, isBeginning: true })),
  ...WEB_SCHEMES.map((text) => ({ text, isBeginning: true, anyCase: true })),
]);
const TYPES = new Words([{ text: "resource_link" }, { text: "resource" }]);
const [LINK, EMBEDDED] = [0, 1];
const [PLAIN, AFTER_SCHEME] = [0, 1];

export class UriVisitor {
  readonly insertions: Insertions;
  /** Of the current block, as an index in `TYPES`. */
  type = -1;
  /** For each insertion in the current block, the type that it needs. */
  readonly #neededTypes = Array.of(LINK);
  #inBlock = 0;
  readonly #isKept: boolean[];

  constructor(plain: string, afterScheme: string, keptSchemes: string[]) {
    this.insertions = new Insertions([plain, afterScheme]);
    this.#isKept = KEPT_SCHEMES.map((scheme) => keptSchemes.includes(scheme));
  }

  prefix(scheme: number, start: number, schemeEnd: number): void {
    if (scheme >= 0 && scheme < KEPT_SCHEMES.length && this.#isKept[scheme])
      this.insertions.add(schemeEnd, AFTER_SCHEME);
    else this.insertions.add(start, PLAIN);
  }

  /** A block may give its type after its URI. So each URI gets the prefix, and keeps it if the type turns out to fit. */
  prefixFor(type: number, scheme: number, start: number, schemeEnd: number): void {
    if (scheme >= KEPT_SCHEMES.length) return;
    this.#neededTypes[this.#inBlock++] = type;
    this.prefix(scheme, start, schemeEnd);
  }

  endBlock(): void {
    for (let index = 0; index < this.#inBlock; index++)
      if (this.#neededTypes[index] !== this.type) this.insertions.takeBack(this.#inBlock - index);
    this.type = -1;
    this.#inBlock = 0;
  }
}

type UriPlace = Place<UriVisitor>;

const uriOf = (type: number): UriPlace =>
  new Place({ words: SCHEMES, onString: (visitor, scheme, start, end) => visitor.prefixFor(type, scheme, start, end) });

const listOf = (members: Record<string, UriPlace>): UriPlace => new Place({ elements: new Place({ members }) });

const block: UriPlace = new Place({
  members: {
    type: new Place({
      words: TYPES,
      onString(visitor, type) {
        visitor.type = type;
      },
    }),
    uri: uriOf(LINK),
    resource: new Place({ members: { uri: uriOf(EMBEDDED) } }),
  },
  onObjectEnd: (visitor) => visitor.endBlock(),
});
block.elements = block;

export const RESULT_URIS: UriPlace = new Place({
  members: {
    content: new Place({ elements: block }),
    contents: listOf({
      uri: new Place({ words: SCHEMES, onString: (visitor, scheme, start, end) => visitor.prefix(scheme, start, end) }),
    }),
    messages: listOf({ content: block }),
  },
});
