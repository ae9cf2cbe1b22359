// Markdown's blocks, as a tree. A node is a string, or {tag, attributes, children}; one with `source` in place of
// `children` holds inline Markdown that is not parsed yet.
//
// It departs from CommonMark where models do: two spaces nest a list under any marker, and a list or a fence may have
// any indent. A container reads its lines once more, to a bounded depth, so time is linear.

const MOST_DEPTH = 12;
const FENCE = /^(`{3,}(?=[^`]*$)|~{3,})[ \t]*([^\s`]*)/;
const HEADING = /^(#{1,6})[ \t]/;
const MARKER = /^(?:[-+*]|(\d{1,9})[.)])(?:[ \t]{1,4}|$)/;
const UNDERLINE = /^(?:={3,}|-{3,})$/;

const isBlank = (line) => line.trim() === "";
const isRule = (text) => /^[-*_]/.test(text) && /^(?:-{3,}|\*{3,}|_{3,})$/.test(text.replaceAll(" ", ""));

// The columns of white space that start a line, up to `most`, and the characters that they take.
function measureIndent(line, most = Infinity) {
  let columns = 0;
  let length = 0;
  for (; columns < most && (line[length] === " " || line[length] === "\t"); length++)
    columns += line[length] === "\t" ? 4 - (columns % 4) : 1;
  return { columns, length };
}

const indentOf = (line) => measureIndent(line).columns;
const outdent = (line, columns) => line.slice(measureIndent(line, columns).length);

function cellsOf(line) {
  const cells = line.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rules = cellsOf(lines[at + 1]);
  return rules.length > 0 && rules.every((rule) => /^:?-+:?$/.test(rule)) && rules.length === cellsOf(lines[at]).length;
}

// The reader of the block that starts at a line, unless that is plain text. Each reader gives a node and the next line.
function readerAt(lines, at, depth) {
  const text = lines[at].trim();
  if (FENCE.test(text)) return readFence;
  if (HEADING.test(text)) return readHeading;
  if (isRule(text)) return () => [{ tag: "hr" }, at + 1];
  if (depth < MOST_DEPTH && text.startsWith(">")) return readQuote;
  if (depth < MOST_DEPTH && MARKER.test(text)) return readList;
  return startsTable(lines, at) ? readTable : null;
}

// Whether a line is plain text that goes on from the one before, with no need of its container's prefix.
const runsOn = (lines, at, depth) => !isBlank(lines[at]) && !isBlank(lines[at - 1]) && !readerAt(lines, at, depth);

function codeBlock(language, lines) {
  const bar = [
    { tag: "span", children: [language] },
    { tag: "button", attributes: { class: "copy-code", "aria-label": "Copy the code" }, children: ["Copy"] },
  ];
  const children = [
    { tag: "div", attributes: { class: "bar" }, children: bar },
    { tag: "pre", attributes: { tabindex: "0" }, children: [{ tag: "code", children: [lines.join("\n")] }] },
  ];
  return { tag: "div", attributes: { class: "code" }, children };
}

function readFence(lines, at) {
  const [, fence, language] = FENCE.exec(lines[at].trim());
  const indent = indentOf(lines[at]);
  const closes = (line) => line.trim().startsWith(fence) && /^(?:`+|~+)$/.test(line.trim());
  let end = at + 1;
  while (end < lines.length && !(closes(lines[end]) && indentOf(lines[end]) < indent + 4)) end++;
  const code = lines.slice(at + 1, end).map((line) => outdent(line, indent));
  return [codeBlock(language, code), end + 1];
}

function readIndentedCode(lines, at) {
  let end = at;
  while (end < lines.length && (isBlank(lines[end]) || indentOf(lines[end]) >= 4)) end++;
  while (isBlank(lines[end - 1])) end--;
  const code = lines.slice(at, end).map((line) => outdent(line, 4));
  return [codeBlock("", code), end];
}

function readHeading(lines, at) {
  const text = lines[at].trim();
  const level = HEADING.exec(text)[1].length;
  return [{ tag: `h${level}`, source: text.slice(level).replace(/ #+$/, "").trim() }, at + 1];
}

function readQuote(lines, at, depth) {
  const inner = [];
  for (; at < lines.length; at++) {
    const text = lines[at].trimStart();
    if (text.startsWith(">")) inner.push(outdent(text.slice(1), 1));
    else if (runsOn(lines, at, depth)) inner.push(text);
    else break;
  }
  return [{ tag: "blockquote", children: readBlocks(inner, depth + 1) }, at];
}

function readItem(lines, at, depth) {
  const indent = indentOf(lines[at]);
  const width = MARKER.exec(lines[at].trim())[0].length;
  const inner = [lines[at].trimStart().slice(width)];
  for (at++; at < lines.length; at++) {
    if (!isBlank(lines[at]) && indentOf(lines[at]) < indent + 2 && !runsOn(lines, at, depth)) break;
    inner.push(outdent(lines[at], indent + width));
  }
  return [{ tag: "li", children: readBlocks(inner, depth + 1) }, at];
}

function readList(lines, at, depth) {
  const numberAt = (line) => MARKER.exec(lines[line].trim())[1];
  const start = numberAt(at);
  const children = [];
  while (at < lines.length && readerAt(lines, at, depth) === readList && !numberAt(at) === !start) {
    const [item, next] = readItem(lines, at, depth);
    children.push(item);
    at = next;
  }
  return [start ? { tag: "ol", attributes: { start }, children } : { tag: "ul", children }, at];
}

function readTable(lines, at) {
  const alignmentOf = (rule) => (!rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right");
  const columns = cellsOf(lines[at + 1]).map((rule) => ({ class: alignmentOf(rule) }));
  // A short row is not padded, since many of them under a wide head would make a square of cells.
  const row = (line, tag) => ({
    tag: "tr",
    children: cellsOf(line).map((source, i) => ({ tag, attributes: columns[i], source })),
  });
  const head = { tag: "thead", children: [row(lines[at], "th")] };
  const body = { tag: "tbody", children: [] };
  for (at += 2; at < lines.length && lines[at].includes("|"); at++) body.children.push(row(lines[at], "td"));
  const table = { tag: "table", children: [head, body] };
  return [{ tag: "div", attributes: { class: "table", tabindex: "0" }, children: [table] }, at];
}

function readParagraph(lines, at, depth) {
  const texts = [lines[at].trim()];
  for (at++; at < lines.length; at++) {
    const text = lines[at].trim();
    if (UNDERLINE.test(text) && texts.length === 1)
      return [{ tag: text[0] === "=" ? "h1" : "h2", source: texts[0] }, at + 1];
    if (!runsOn(lines, at, depth)) break;
    texts.push(text);
  }
  return [{ tag: "p", attributes: { dir: "auto" }, source: texts.join("\n") }, at];
}

function readBlocks(lines, depth) {
  const nodes = [];
  for (let at = 0; at < lines.length; ) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    const read = readerAt(lines, at, depth) ?? (indentOf(lines[at]) >= 4 ? readIndentedCode : readParagraph);
    const [node, next] = read(lines, at, depth);
    nodes.push(node);
    at = next;
  }
  return nodes;
}

export const parseBlocks = (text) => readBlocks(text.split(/\r\n?|\n/), 0);
