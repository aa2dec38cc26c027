"use strict";
// Every piece of a record enters the page as a text node, through `make`.

function make(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** `kind` is a tag with its classes, such as "p.soft". */
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  return make(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

function svg(tag, attributes, ...children) {
  return make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const isNumber = Number.isFinite;
const isObject = (value) => value !== null && typeof value === "object";
const listOf = (value) => (Array.isArray(value) ? value : []);

function number(value, digits = 4) {
  if (!isNumber(value)) return text(value);
  const size = Math.abs(value);
  const short = Number.isInteger(value) && size < 1e6 ? value : Number(value.toPrecision(digits));
  const isExtreme = size >= 1e6 || (size > 0 && size < 1e-4);
  return (isExtreme ? short.toExponential().replace("+", "") : String(short)).replace(/^-/, "−");
}

/** Any value of a record, for reading. */
function text(value) {
  if (value === null || value === undefined) return "–";
  if (isNumber(value)) return number(value, 6);
  if (Array.isArray(value)) return `[${value.map(text).join(", ")}]`;
  if (isObject(value)) return Object.entries(value).map(([key, part]) => `${key}: ${text(part)}`).join(", ");
  return String(value);
}

/** Its content is made when it is first opened. */
function fold(summary, content, kind = "details") {
  const node = el(kind, el("summary", summary));
  node.addEventListener("toggle", async () => make(node, {}, [await content()]), { once: true });
  return node;
}

/** Columns with nothing in them are left out. Each is [heading, class, a row's cell]. */
function table(columns, rows) {
  const shown = columns.filter(([, , cell]) => rows.some((row, place) => cell(row, place) !== "–"));
  const head = el("tr", shown.map(([heading, kind]) => el(`th.${kind}`, heading)));
  const line = (row, place) => el("tr", shown.map(([, kind, cell]) => el(`td.${kind}`, cell(row, place))));
  return rows.length > 0 && el("div.scroll", el("table", head, rows.map(line)));
}

function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  const shown = (value) => (value instanceof Node ? value : text(value));
  return known.length > 0 && el("dl.facts", known.map(([name, value]) => [el("dt", name), el("dd", shown(value))]));
}

const bullets = (items, kind = "ul") => items.length > 0 && el(kind, items.map((item) => el("li", text(item))));
const json = (value) => el("pre.words", JSON.stringify(value, null, 2));

const PYTHON = /(#.*)|("[^"\n]*"|'[^'\n]*')|\b(import|from|with|as|def|return|for|in|if|else|lambda)\b|\b(\d[\d.]*(?:e-?\d+)?)/g;

/** In the classes that Pygments gives on the other pages. */
function program(source) {
  const code = text(source), parts = [];
  let done = 0;
  for (const found of code.length < 50000 ? code.matchAll(PYTHON) : []) {
    const kind = ["c1", "s2", "k", "mf"][found.slice(1).findIndex(Boolean)];
    parts.push(code.slice(done, found.index), el(`span.${kind}`, found[0]));
    done = found.index + found[0].length;
  }
  return el("pre.python", parts, code.slice(done));
}
