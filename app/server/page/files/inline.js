// Markdown inside a block, as nodes like those of blocks.js: emphasis, code and links. HTML stays text, but for <br>.
//
// It is one pass. Marks that may open something wait on a short stack, and every look ahead is bounded, so time is
// linear and nesting is shallow.

const MOST_OPEN = 16;
const SCHEME = /^(?:https?|mailto):/i;
const ENTITIES = new Map(Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }));

// \( \) \[ and \] are left out of the escapes: from a model they are nearly always LaTeX, which reads best untouched.
const TOKEN = new RegExp(
  [
    /(?<latex>\\[()[\]])/,
    /\\(?<escaped>[!-/:-@[-`{-~\n])/,
    /(?<ticks>`+)/,
    /(?<run>\*+|_+|~+)/,
    /(?<open>!?\[)/,
    /(?<close>\])/,
    /(?<lineBreak><br ?\/?>)/,
    /<(?<angled>(?:https?|mailto):[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/[^\s<>[\]`"\u3000-\u303f\uff00-\uff65]{1,2000})/,
    /&(?<entity>[a-z]{2,4}|#\d{1,7}|#x[\da-f]{1,6});/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gi",
);
const DESTINATION = /\( ?(?:<([^<>\n]{0,2000})>|((?:[^\s()]|\([^\s()]{0,200}\)){0,2000}))(?: "[^"\n]{0,500}")? ?\)/y;

// Null unless the address is whole and of a kind that only navigates.
function link(address, children) {
  if (!SCHEME.test(address) || !URL.canParse(address)) return null;
  const { href } = new URL(address);
  return { tag: "a", attributes: { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children };
}

function withoutLinks(nodes) {
  return nodes.flatMap((node) => {
    if (!node.children) return node;
    const children = withoutLinks(node.children);
    return node.tag === "a" ? children : { ...node, children };
  });
}

function joinTexts(nodes) {
  const joined = [];
  for (const node of nodes) {
    if (typeof node === "string" && typeof joined.at(-1) === "string") joined[joined.length - 1] += node;
    else if (node !== "") joined.push(node);
  }
  return joined;
}

// Leaves off what belongs to the sentence around an address.
function trimAddress(address) {
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  while (".,:;!?*_~'".includes(address[end - 1]) || (address[end - 1] === ")" && unopened-- > 0)) end--;
  return address.slice(0, end);
}

function decodeEntity(name) {
  if (name[0] !== "#") return ENTITIES.get(name);
  const code = Number(`0${name.slice(1)}`);
  return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : undefined;
}

// CommonMark's flanking rules, but that Chinese and Japanese, which have no spaces, count as a boundary.
function sidesOf(mark, before = " ", after = " ") {
  const isSpace = (character) => /\s/.test(character);
  const isMark = (character) => /[\p{P}\p{S}]/u.test(character);
  const isBoundary = (character) => /[\s\p{P}\p{S}\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Hang}]/u.test(character);
  const opens = !isSpace(after) && (!isMark(after) || isBoundary(before));
  const closes = !isSpace(before) && (!isMark(before) || isBoundary(after));
  if (mark !== "_") return { opens, closes };
  return { opens: opens && (!closes || isMark(before)), closes: closes && (!opens || isMark(after)) };
}

// Each group of TOKEN has the method of its name, which gives what to add.
class Parser {
  #nodes = [];
  #openers = []; // each has its text at #nodes[index]
  #tickRuns = new Map(); // for each length, where the runs of backticks start, the last first
  #text;
  #at = 0;

  constructor(text) {
    this.#text = text;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      if (!this.#tickRuns.has(run[0].length)) this.#tickRuns.set(run[0].length, []);
      this.#tickRuns.get(run[0].length).push(run.index);
    }
  }

  parse() {
    for (;;) {
      TOKEN.lastIndex = this.#at;
      const match = TOKEN.exec(this.#text);
      this.#nodes.push(this.#text.slice(this.#at, match?.index));
      if (!match) return joinTexts(this.#nodes);
      this.#at = TOKEN.lastIndex;
      const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
      this.#nodes.push(this[kind](match.groups[kind]) ?? match[0]);
    }
  }

  latex = (text) => text;
  escaped = (character) => character;
  entity = decodeEntity;
  lineBreak = () => ({ tag: "br" });
  angled = (address) => link(address, [address]);

  bare(text) {
    const address = trimAddress(text);
    this.#at -= text.length - address.length;
    return link(address, [address]) ?? address;
  }

  ticks(ticks) {
    const starts = this.#tickRuns.get(ticks.length) ?? [];
    while (starts.at(-1) < this.#at) starts.pop();
    if (starts.length === 0) return null;
    const code = this.#text.slice(this.#at, starts.at(-1)).replaceAll("\n", " ");
    this.#at = starts.pop() + ticks.length;
    const isPadded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    return { tag: "code", children: [isPadded ? code.slice(1, -1) : code] };
  }

  open(mark) {
    this.#wait({ mark: "[" });
    return mark;
  }

  // An image becomes a link to it, so that nothing is fetched unasked.
  close() {
    const level = this.#openers.findLastIndex((opener) => opener.mark === "[");
    if (level < 0) return null;
    const [{ index }] = this.#openers.splice(level, 1);
    DESTINATION.lastIndex = this.#at;
    const match = DESTINATION.exec(this.#text);
    const node = match && link(match[1] ?? match[2], []);
    if (!node) return null;
    this.#at = DESTINATION.lastIndex;
    this.#openers.length = level;
    const label = joinTexts(withoutLinks(this.#nodes.splice(index).slice(1)));
    return { ...node, children: label.length ? label : [node.attributes.href] };
  }

  run(run) {
    const [mark, size] = [run[0], run.length];
    if (mark === "~" ? size !== 2 : size > 3) return null;
    const { opens, closes } = sidesOf(mark, this.#text[this.#at - size - 1], this.#text[this.#at]);
    // A run that could go either way does not pair one mark with two, as in *a**b**c*.
    const pairs = (opener) => opener.mark === mark && !((opens || opener.closes) && opener.size + size === 3);
    let left = size;
    for (let level; closes && left > 0 && (level = this.#openers.findLastIndex(pairs)) >= 0; )
      left -= this.#emphasize(level, left);
    if (opens && left > 0) this.#wait({ mark, size, closes });
    return mark.repeat(left);
  }

  #wait(opener) {
    this.#openers.push({ ...opener, index: this.#nodes.length });
    if (this.#openers.length > MOST_OPEN) this.#openers.shift();
  }

  // Wraps what follows an opener, and gives the number of marks that this used up.
  #emphasize(level, most) {
    const { mark, index } = this.#openers[level];
    const used = Math.min(2, most, this.#nodes[index].length);
    const tag = mark === "~" ? "del" : used === 2 ? "strong" : "em";
    const children = joinTexts(this.#nodes.splice(index + 1));
    this.#nodes[index] = this.#nodes[index].slice(used);
    this.#nodes.push({ tag, children });
    this.#openers.length = this.#nodes[index] ? level + 1 : level;
    return used;
  }
}

export const parseInline = (text) => new Parser(text).parse();
