// Where each value is in a JSON text, and what is wrong with it. `JSON.parse` tells neither alike in all browsers.

const TOKEN = /"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|[“”„‘’][^“”‘’"\n]*[“”‘’]?|\/[/*]|`+|[\p{L}\p{N}_$+.-]+|[^ \t\r\n]/gu;
const NUMBER_OR_WORD = /^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)$/;
const STRING_PIECE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})|(\\.)|([\0-\x1f])/gu;
const PYTHON_WORDS = new Map([["True", "true"], ["False", "false"], ["None", "null"]]);
const PYTHON_HINT = "In Python, print it with json.dumps(…).";
const MOST_NESTING = 500;

class Fault extends Error {
  constructor(message, { text, start }) {
    super(message);
    this.span = [start, start + text.length];
  }
}

/** Why a token cannot be where `wanted` belongs, in terms of the habit that probably put it there. */
function causeOf({ text }, wanted) {
  if (text.startsWith("'")) return `JSON takes double quotes, not single ones. ${PYTHON_HINT}`;
  if (/^[“”„‘’]/.test(text)) return 'JSON takes straight quotes ("), not curly ones.';
  if (/^(\/[/*]|#)/.test(text)) return "JSON has no comments.";
  if (text.startsWith("`")) return "JSON has no backticks.";
  if (/^[\p{Z}\p{C}]/u.test(text)) return "This is an invisible character that JSON does not allow.";
  return `${wanted} belongs here.`;
}

function checkString(token) {
  if (!/^"(?:[^"\\]|\\.)*"$/.test(token.text)) throw new Fault("This string has no closing quote on its line.", token);
  for (const { 1: escape, 2: control, index } of token.text.matchAll(STRING_PIECE)) {
    const start = token.start + index;
    if (escape) throw new Fault(`JSON has no escape ${escape}. Write \\${escape}.`, { text: escape, start });
    if (control) throw new Fault(`Write this character as ${JSON.stringify(control).slice(1, -1)}.`, { text: control, start });
  }
}

class Reader {
  spans = new Map();
  #tokens;
  #next = 0;
  #open = [];

  constructor(text) {
    this.#tokens = [...text.matchAll(TOKEN)].map((found) => ({ text: found[0], start: found.index }));
  }

  read() {
    this.#value("");
    const extra = this.#tokens[this.#next];
    if (extra) throw new Fault(causeOf(extra, "The value has ended, so nothing"), extra);
  }

  #peek() {
    if (this.#next < this.#tokens.length) return this.#tokens[this.#next];
    const bracket = this.#open.at(-1);
    throw bracket ? new Fault(`This ${bracket.text} is never closed.`, bracket) : new Fault("It is empty.", { text: "", start: 0 });
  }

  #take() {
    const token = this.#peek();
    this.#next++;
    return token;
  }

  #value(pointer) {
    const first = this.#take();
    if (first.text === "{" || first.text === "[") this.#members(first, pointer);
    else if (first.text.startsWith('"')) checkString(first);
    else if (PYTHON_WORDS.has(first.text)) throw new Fault(`JSON spells this ${PYTHON_WORDS.get(first.text)}. ${PYTHON_HINT}`, first);
    else if (this.#startsCode(first)) throw new Fault(`This is code, and its output belongs here. ${PYTHON_HINT}`, first);
    else if (!NUMBER_OR_WORD.test(first.text)) throw new Fault(causeOf(first, "A JSON value"), first);
    const last = this.#tokens[this.#next - 1];
    this.spans.set(pointer, [first.start, last.start + last.text.length]);
  }

  #startsCode({ text }) {
    if (!/^[\p{L}_]/u.test(text) || NUMBER_OR_WORD.test(text)) return false;
    return ["class", "from", "import"].includes(text) || ["(", "="].includes(this.#tokens[this.#next]?.text);
  }

  #members(bracket, pointer) {
    if (this.#open.push(bracket) > MOST_NESTING) throw new Fault("This is nested too deeply.", bracket);
    const closer = bracket.text === "{" ? "}" : "]";
    for (let index = 0; this.#peek().text !== closer; index++) {
      if (index) {
        const comma = this.#take();
        if (comma.text !== ",") throw new Fault(causeOf(comma, `A comma or ${closer}`), comma);
        if (this.#peek().text === closer) throw new Fault(`JSON allows no comma before ${closer}.`, comma);
      }
      this.#value(`${pointer}/${closer === "}" ? this.#key() : index}`);
    }
    this.#next++;
    this.#open.pop();
  }

  #key() {
    const key = this.#take();
    if (!key.text.startsWith('"')) throw new Fault(causeOf(key, "A key in double quotes"), key);
    checkString(key);
    const colon = this.#take();
    if (colon.text !== ":") throw new Fault(causeOf(colon, "A colon"), colon);
    return JSON.parse(key.text).replaceAll("~", "~0").replaceAll("/", "~1");
  }
}

/** `spans` has the start and end of each value by its pointer, as far as the text is JSON. */
export function readJson(text) {
  const reader = new Reader(text);
  try {
    reader.read();
    return { spans: reader.spans };
  } catch (fault) {
    if (!(fault instanceof Fault)) throw fault;
    return { spans: reader.spans, fault };
  }
}
