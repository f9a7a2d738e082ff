import { domainToASCII } from 'node:url';
import type { Format } from 'ajv';
import { fullFormats } from 'ajv-formats/dist/formats.js';

const { uri, 'uri-reference': uriReference, email, hostname } = fullFormats;
const asUri = (text: string) => text.replace(/[^\0-\x9f]/gu, '%80');
/** Only short text, as Punycode takes quadratic time. The last label keeps a number from being read as an address. */
const asHostname = (text: string) =>
  /^[\w.\u0080-\uffff-]{1,512}$/.test(text) ? domainToASCII(`${text}.a`).slice(0, -2) : '';

/** Those of ajv-formats, and the four international ones that it lacks. */
export const formats: Record<string, Format> = {
  ...fullFormats,
  // Its expression backtracks.
  url: (text) => /^(https?|ftp):\/\/\S+$/i.test(text) && URL.canParse(text),
  // Its expression passes any text that has one good line, and overflows the stack on a long one.
  byte: (text) => text.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(text.replace(/==?$/, '')),
  iri: (text) => (uri as (text: string) => boolean)(asUri(text)),
  'iri-reference': (text) => (uriReference as RegExp).test(asUri(text)),
  'idn-hostname': (text) => (hostname as RegExp).test(asHostname(text)),
  'idn-email'(text) {
    const at = text.lastIndexOf('@');
    return at > 0 && (email as RegExp).test(`${asUri(text.slice(0, at))}@${asHostname(text.slice(at + 1))}`);
  },
};
