import { DOMParser, type Element, Node } from '@xmldom/xmldom';
import { messageOf } from '../../sdk/protocol/errors.js';
import { isUtf8 } from './formats.js';
import { HttpError, malformed, unsupported } from './problems.js';

export const XSI = 'http://www.w3.org/2001/XMLSchema-instance';
const XMLNS = 'http://www.w3.org/2000/xmlns/';
const MAX_DEPTH = 64;
const MAX_NODES = 20_000;
const MAX_ATTRIBUTES = 64;

const DECLARATION = /^<\?xml\s[^<>]*\?>/;
const TAG = new RegExp(
  `<(/?)[^\\s<>"'=/!?]+((?:\\s+[^\\s<>"'=/]+\\s*=\\s*(?:"[^"<]*"|'[^'<]*')){0,${MAX_ATTRIBUTES}})\\s*(/?)>`,
  'y',
);
const SECTIONS = [
  ['<!--', '-->'],
  ['<![CDATA[', ']]>'],
] as const;
const NOT_XML = /[^\t\n\r -\uD7FF\uE000-\uFFFD\u{10000}-\u{10FFFF}]/gu;
const NAME_START =
  'A-Z_a-z\\u00C0-\\u00D6\\u00D8-\\u00F6\\u00F8-\\u02FF\\u0370-\\u037D\\u037F-\\u1FFF\\u2070-\\u218F\\u2C00-\\u2FEF\\u3001-\\uD7FF';
const NAME = new RegExp(`^[${NAME_START}][\\u0300-\\u036F\\u00B7\\d.\\-${NAME_START}]*$`);

const parser = new DOMParser({
  locator: false,
  // The default follows XML 1.1, which would also turn U+0085 and U+2028 into line feeds.
  normalizeLineEndings: (source) => source.replace(/\r\n?/g, '\n'),
  onError(level, message) {
    if (level !== 'warning') throw new Error(message);
  },
});

/** Returns the root element. */
export function parseXml(text: string): Element {
  const declaration = DECLARATION.exec(text)?.[0] ?? '';
  if (!isUtf8(/encoding\s*=\s*["']([^"']*)/.exec(declaration)?.[1])) throw unsupported('the body must be UTF-8');
  checkBounds(text, declaration.length);
  try {
    return parser.parseFromString(text, 'text/xml').documentElement!;
  } catch (error) {
    throw malformed(`the body is not well-formed XML: ${messageOf(error).slice(0, 200)}`);
  }
}

/** One linear pass ahead of the parser, whose time grows faster than depth and attributes do. */
function checkBounds(text: string, from: number): void {
  let [depth, nodes] = [0, 0];
  for (let at = text.indexOf('<', from); at !== -1; at = text.indexOf('<', at + 1)) {
    const section = SECTIONS.find(([open]) => text.startsWith(open, at));
    if (section !== undefined) {
      at = text.indexOf(section[1], at + section[0].length);
      if (at === -1) throw malformed(`the body is not well-formed XML: "${section[0]}" is never closed`);
      nodes++;
    } else {
      if (text[at + 1] === '!' || text[at + 1] === '?')
        throw malformed('a SOAP envelope may have no DOCTYPE and no processing instruction');
      TAG.lastIndex = at;
      const [tag, closing, attributes = '', empty] = TAG.exec(text) ?? [];
      if (tag === undefined)
        throw malformed(`the tag at character ${at} is not well-formed, or has over ${MAX_ATTRIBUTES} attributes`);
      depth += closing ? -1 : empty ? 0 : 1;
      nodes += closing ? 0 : attributes.split(/=\s*["']/).length;
    }
    if (depth > MAX_DEPTH || nodes > MAX_NODES) {
      const bounds = `${MAX_DEPTH} levels and ${MAX_NODES} elements and attributes`;
      throw new HttpError(413, 'TOO_LARGE', `an envelope may have at most ${bounds}`);
    }
  }
}

export function childrenOf(element: Element): Element[] {
  return [...element.childNodes].filter((node) => node.nodeType === Node.ELEMENT_NODE) as Element[];
}

/** Text is a string, children and `@attributes` are keys, and a repeated child is an array. */
export function valueOf(element: Element): unknown {
  if (/^(true|1)$/.test(element.getAttributeNS(XSI, 'nil') ?? '')) return null;
  const members = new Map<string, { namespace: string | null; values: unknown[] }>();
  const add = (key: string, namespace: string | null, value: unknown) => {
    const member = members.get(key) ?? { namespace, values: [] };
    if (member.namespace !== namespace) throw malformed(`<${element.tagName}> has "${key}" in two namespaces`);
    member.values.push(value);
    members.set(key, member);
  };
  for (const { localName, namespaceURI, value } of element.attributes) {
    if (!isXmlText(value)) throw malformed(`an attribute of <${element.tagName}> has a character that XML forbids`);
    if (namespaceURI !== XMLNS && namespaceURI !== XSI) add(`@${localName}`, namespaceURI, value);
  }

  const children = childrenOf(element);
  const text = [...element.childNodes]
    .filter(({ nodeType }) => nodeType === Node.TEXT_NODE || nodeType === Node.CDATA_SECTION_NODE)
    .map(({ nodeValue }) => nodeValue)
    .join('');
  if (!isXmlText(text)) throw malformed(`<${element.tagName}> has a character that XML does not allow`);
  if (children.length === 0 && members.size === 0) return text;
  if (children.length === 0 && text !== '') add('#text', null, text);
  else if (/[^ \t\r\n]/.test(text)) throw malformed(`<${element.tagName}> mixes text with elements`);
  for (const child of children) add(child.localName!, child.namespaceURI, valueOf(child));
  return Object.fromEntries([...members].map(([key, { values }]) => [key, values.length === 1 ? values[0] : values]));
}

export const isXmlName = (name: string): boolean => NAME.test(name);
export const isXmlText = (text: string): boolean => text.search(NOT_XML) === -1;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Uint8Array);
}

/** The reverse of `valueOf`. `tag` and `declarations` are written as they are. */
export function elementOf(tag: string, value: unknown, path: string, declarations = ''): string {
  if (value === null) return `<${tag} xsi:nil="true"/>`;
  if (!isRecord(value)) return `<${tag}>${scalarOf(value, path)}</${tag}>`;
  let [attributes, content] = [declarations, ''];
  for (const [key, member] of Object.entries(value)) {
    const place = `${path}.${key}`;
    const name = key.replace(/^@/, '');
    if (key === '#text') content += scalarOf(member, place);
    else if (!isXmlName(name) || key === '@xmlns') throw unwritable(place, 'a key that is no XML name');
    else if (name !== key) attributes += ` ${name}="${escapeAttribute(scalarOf(member, place))}"`;
    else for (const item of Array.isArray(member) ? member : [member]) content += elementOf(key, item, place);
  }
  return `<${tag}${attributes}>${content}</${tag}>`;
}

function scalarOf(value: unknown, path: string): string {
  if (value instanceof Uint8Array) return Buffer.from(value).toString('base64');
  if (typeof value === 'number') return decimalOf(value);
  if (typeof value === 'boolean') return `${value}`;
  if (typeof value !== 'string') throw unwritable(path, Array.isArray(value) ? 'a nested array' : 'no text');
  if (!isXmlText(value)) throw unwritable(path, 'text with a character that XML does not allow');
  return escapeText(value);
}

/** `xs:decimal` and `xs:integer` have no exponent. */
function decimalOf(value: number): string {
  const text = `${value}`;
  return text.includes('e')
    ? value.toLocaleString('en-US', { useGrouping: false, maximumSignificantDigits: 21 })
    : text;
}

const referenceTo = (character: string) => `&#${character.charCodeAt(0)};`;

/** A character that XML does not allow is spelt out, which suits only the text of a fault. */
export function escapeText(text: string): string {
  return text
    .replace(NOT_XML, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
    .replace(/[<>&"\r\u0085\u2028\u2029]/g, referenceTo);
}

/** Takes escaped text. A parser would read these as spaces. */
export function escapeAttribute(escaped: string): string {
  return escaped.replace(/[\t\n]/g, referenceTo);
}

function unwritable(path: string, what: string): HttpError {
  const message = `the handler ran, but ${path.slice(0, 200)} is ${what}, which XML cannot carry`;
  return new HttpError(500, 'HANDLER_FAILED', message, { outcome: 'unknown' });
}
