// Markdown within a block: code, links and emphasis. Anything else, HTML included, is text.
import { element } from "./dom.js";

const MOST_OPEN = 16; // marks of emphasis that wait for their ends

// Repeats are bounded, so that no text makes the search quadratic.
const MARK = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /!?\[(?<label>(?:[^[\]]|\[[^[\]]{0,100}\]){0,500})\]/.source +
      /\((?<target>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})(?: "[^"]{0,200}")?\)/.source,
    /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
    /(?<bare>https?:\/\/(?:[^\s<>()`"]|\([^\s()]{0,100}\)){1,2000}(?<![.,:;!?'*_~\]]))/,
    /(?<run>\*+|_+|~~+)/,
    /(?<newline>\n)/,
  ]
    .map((part) => part.source ?? part)
    .join("|"),
  "g",
);

// An image becomes a link too, since fetching it would tell its host what the reply says.
function link(target, children, source) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return source;
  const properties = { href: target, title: target, target: "_blank", rel: "noopener noreferrer" };
  return element("a", properties, children.length ? children : [target]);
}

// Where the next run of exactly these backticks starts, or -1.
function closingTicks(text, ticks, from) {
  const runs = /`+/g;
  runs.lastIndex = from;
  for (let run; (run = runs.exec(text)); ) if (run[0] === ticks) return run.index;
  return -1;
}

// Closes what the run can, and leaves the rest of it as text that a later run may claim.
function emphasise(nodes, open, run, before = " ", after = " ") {
  const isBoundary = (c) => run[0] !== "_" || !/[\p{L}\p{N}]/u.test(c);
  const startsQuoted = /[([{"]/.test(before) && /[^\s\p{P}]/u.test(after);
  const closes = /\S/.test(before) && isBoundary(after) && !startsQuoted;
  const opens = /\S/.test(after) && isBoundary(before);
  if (run.length > 3) return void nodes.push(run);
  while (run && closes) {
    const index = open.findLastIndex((at) => nodes[at][0] === run[0]);
    if (index < 0) break;
    const at = open[index];
    const width = Math.min(2, run.length, nodes[at].length);
    const tag = run[0] === "~" ? "del" : width === 2 ? "strong" : "em";
    const inside = nodes.splice(at + 1);
    nodes.push(element(tag, {}, inside));
    nodes[at] = nodes[at].slice(width);
    open.length = nodes[at] ? index + 1 : index;
    run = run.slice(width);
  }
  if (run && opens && open.push(nodes.length) > MOST_OPEN) open.shift();
  nodes.push(run);
}

// Returns nodes and strings.
export function inline(text, inLink = false) {
  const nodes = [];
  const open = []; // places in `nodes`
  const unclosed = new Set(); // runs of backticks
  let at = 0;
  for (let match; (MARK.lastIndex = at), (match = MARK.exec(text)); ) {
    const { escaped, ticks, label, target, bracketed, bare, run, newline } = match.groups;
    nodes.push(text.slice(at, match.index));
    at = match.index + match[0].length;
    if (ticks) {
      const end = unclosed.has(ticks) ? -1 : closingTicks(text, ticks, at);
      if (end < 0) {
        unclosed.add(ticks);
        nodes.push(ticks);
      } else {
        nodes.push(element("code", {}, [text.slice(at, end).replace(/^ (.+) $/s, "$1")]));
        at = end + ticks.length;
      }
    } else if (run) emphasise(nodes, open, run, text[match.index - 1], text[at]);
    else if (newline) nodes.push(element("br"));
    else if (escaped || inLink) nodes.push(escaped ?? match[0]);
    else nodes.push(link(target ?? bracketed ?? bare, inline(label ?? "", true), match[0]));
  }
  nodes.push(text.slice(at));
  return nodes.filter(Boolean);
}
