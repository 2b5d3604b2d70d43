// Markdown's blocks, as DOM nodes. A reader looks at lines[at], and if a block of its kind starts
// there, returns where that ends and a function that builds it.
import { copyButton } from "./copy.js";
import { element } from "./dom.js";
import { inline } from "./inline.js";

const MOST_DEPTH = 12; // of quotes and lists; deeper marks stay text
const MOST_COLUMNS = 64;

const FENCE = /^( {0,3})(`{3,}(?!.*`)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const UNDERLINE = /^ {0,3}(=+|-{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|\t)/;
const INDENTED = /^( {4}|\t)/;

const isBlank = (line) => !line.trim();
const startsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((mark) => mark.test(line));
const outdent = (line, width) => line.slice(Math.min(width, /^(\t| *)/.exec(line)[0].length));

// The first line from `at` on that fails the test.
function skip(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at++;
  return at;
}

function codeBlock(language, lines) {
  const code = lines.join("\n");
  return element("div", { className: "code" }, [
    element("div", {}, [element("span", {}, [language]), copyButton("Copy code", code)]),
    element("pre", { tabIndex: 0 }, [element("code", {}, [code])]),
  ]);
}

// The page's own headings take the first two levels.
const heading = (level, text) => element(`h${Math.min(level + 2, 6)}`, {}, inline(text));

function readFence(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return null;
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}\\s*$`);
  const end = skip(lines, at + 1, (line) => !closing.test(line));
  const body = lines.slice(at + 1, end);
  return [end + 1, () => codeBlock(language, body.map((line) => outdent(line, indent.length)))];
}

function readIndentedCode(lines, at) {
  if (!INDENTED.test(lines[at])) return null;
  let end = skip(lines, at, (line) => INDENTED.test(line) || isBlank(line));
  while (isBlank(lines[end - 1])) end--;
  return [end, () => codeBlock("", lines.slice(at, end).map((line) => outdent(line, 4)))];
}

function readHeading(lines, at) {
  const match = HEADING.exec(lines[at]);
  return match && [at + 1, () => heading(match[1].length, match[2].replace(/ #+ *$/, ""))];
}

function readRule(lines, at) {
  return RULE.test(lines[at]) && [at + 1, () => element("hr")];
}

function readQuote(lines, at, depth) {
  if (depth >= MOST_DEPTH || !QUOTE.test(lines[at])) return null;
  const end = skip(lines, at, (line) => QUOTE.test(line));
  const body = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [end, () => element("blockquote", {}, buildAll(body, depth + 1))];
}

// Models indent what belongs to an item by two, three or four, whatever the width of its mark.
function readItem(lines, at) {
  const [mark, indent] = ITEM.exec(lines[at]);
  const isInside = (line) => line.startsWith(`${indent}  `) || line.startsWith("\t");
  const runsOn = (line, i) => !isBlank(lines[i - 1]) && !startsBlock(line);
  const end = skip(lines, at + 1, (line, i) => isBlank(line) || isInside(line) || runsOn(line, i));
  const rest = lines.slice(at + 1, end).map((line) => outdent(line, mark.length));
  return [end, [lines[at].slice(mark.length), ...rest]];
}

function readList(lines, at, depth) {
  const kindAt = (i) => {
    const match = i < lines.length && !RULE.test(lines[i]) && ITEM.exec(lines[i]);
    return match && (match[2] ? "ol" : "ul");
  };
  const kind = depth < MOST_DEPTH && kindAt(at);
  if (!kind) return null;
  const properties = kind === "ol" ? { start: Number(ITEM.exec(lines[at])[2]) } : {};
  const items = [];
  while (kindAt(at) === kind) {
    const [end, body] = readItem(lines, at);
    items.push(body);
    at = end;
  }
  const buildItem = (body) => element("li", {}, buildAll(body, depth + 1));
  return [at, () => element(kind, properties, items.map(buildItem))];
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function readTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return null;
  const rules = cellsOf(lines[at + 1]);
  if (rules.length > MOST_COLUMNS || !rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  const align = (rule = "") => (/^:.*:$/.test(rule) ? "center" : /:$/.test(rule) ? "right" : "");
  const row = (tag, line) => {
    const cell = (text, i) => element(tag, { className: align(rules[i]) }, inline(text));
    return element("tr", {}, cellsOf(line).map(cell));
  };
  const table = () =>
    element("table", {}, [
      element("thead", {}, [row("th", lines[at])]),
      element("tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line))),
    ]);
  return [end, () => element("div", { className: "table", tabIndex: 0 }, [table()])];
}

function readParagraph(lines, at) {
  const goesOn = (line, i) =>
    !isBlank(line) && !startsBlock(line) && !UNDERLINE.test(line) && !readTable(lines, i);
  const end = skip(lines, at + 1, goesOn);
  const text = lines.slice(at, end).map((line) => line.trim()).join("\n");
  if (!UNDERLINE.test(lines[end] ?? "")) return [end, () => element("p", {}, inline(text))];
  return [end + 1, () => heading(lines[end].includes("=") ? 1 : 2, text)];
}

const READERS = [
  readFence,
  readIndentedCode,
  readHeading,
  readRule,
  readQuote,
  readList,
  readTable,
  readParagraph,
];

function readBlocks(lines, depth) {
  const blocks = [];
  for (let at = 0; (at = skip(lines, at, isBlank)) < lines.length; ) {
    let found;
    READERS.some((read) => (found = read(lines, at, depth)));
    const [end, build] = found;
    blocks.push({ source: lines.slice(at, end).join("\n"), build });
    at = end;
  }
  return blocks;
}

const buildAll = (lines, depth) => readBlocks(lines, depth).map((block) => block.build());

// Shows a growing text. Blocks that have not changed keep their nodes, and so any selection.
export class MarkdownView {
  node = element("div", { className: "markdown" });
  #sources = [];

  show(text) {
    const blocks = readBlocks(text.split(/\r?\n/), 0);
    const kept = skip(blocks, 0, (block, i) => block.source === this.#sources[i]);
    for (let i = kept; i < this.#sources.length; i++) this.node.lastChild.remove();
    for (const block of blocks.slice(kept)) this.node.append(block.build());
    this.#sources = blocks.map((block) => block.source);
  }
}
