import type { Element } from '@xmldom/xmldom';
import { type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import type { SoapReply } from '../config/web.js';
import type { Format } from './formats.js';
import { malformed } from './problems.js';
import * as xml from './xml.js';

const versions = {
  '1.1': {
    envelope: 'http://schemas.xmlsoap.org/soap/envelope/',
    contentType: 'text/xml; charset=utf-8',
    roleAttribute: 'actor',
    ourRoles: /^$|\/actor\/next$/,
    sender: 'Client',
    receiver: 'Server',
  },
  '1.2': {
    envelope: 'http://www.w3.org/2003/05/soap-envelope',
    contentType: 'application/soap+xml; charset=utf-8',
    roleAttribute: 'role',
    ourRoles: /^$|\/role\/(next|ultimateReceiver)$/,
    sender: 'Sender',
    receiver: 'Receiver',
  },
};

/** These say something about the HTTP call that a client or proxy acts on. Other faults have the status of SOAP. */
const HTTP_STATUSES = [401, 403, 404, 405, 408, 413, 415, 429, 503];

/** One SOAP call. Its reply is modelled on the element that it came with, unless its route says otherwise. */
export class Soap implements Format {
  /** The element in the Body, once that has been read. */
  called = { name: '', namespace: '' };
  #reply: Required<SoapReply> = { name: '', namespace: '', qualified: true };
  #faultCode: 'VersionMismatch' | 'MustUnderstand' | undefined;

  constructor(readonly version: keyof typeof versions) {}

  /** The format that the query of a result URL stands for, if any. */
  static ofQuery(query: Map<string, string>): Soap | undefined {
    const {
      soap: version,
      operation = '',
      reply: name = `${operation}Response`,
      namespace = '',
      form,
    } = Object.fromEntries(query);
    if (version === undefined) return undefined;
    if (
      (version !== '1.1' && version !== '1.2') ||
      ![operation, name].every(xml.isXmlName) ||
      !xml.isXmlText(namespace)
    )
      throw new ReflexError('INVALID_ARGUMENT', 'this is not the query that the result URL came with');
    const soap = new Soap(version);
    soap.called.name = operation;
    soap.replyAs({ name, namespace, qualified: form !== 'unqualified' });
    return soap;
  }

  get contentType(): string {
    return versions[this.version].contentType;
  }

  get query(): string {
    const { name, namespace, qualified } = this.#reply;
    const query = new URLSearchParams({ soap: this.version, operation: this.called.name, namespace });
    if (name !== `${this.called.name}Response`) query.set('reply', name);
    if (!qualified) query.set('form', 'unqualified');
    return `?${query}`;
  }

  replyAs(reply: SoapReply = {}): void {
    const { name = this.#reply.name, namespace = this.#reply.namespace, qualified = this.#reply.qualified } = reply;
    this.#reply = { name, namespace, qualified };
  }

  read(text: string): unknown {
    const { envelope } = versions[this.version];
    const root = xml.parseXml(text);
    if (root.localName !== 'Envelope' || root.namespaceURI !== envelope) {
      this.#faultCode = 'VersionMismatch';
      throw malformed(`this Content-Type is that of SOAP ${this.version}, whose root is an Envelope in ${envelope}`);
    }
    const contentOf = (name: string) =>
      xml
        .childrenOf(root)
        .filter(({ localName, namespaceURI }) => localName === name && namespaceURI === envelope)
        .flatMap(xml.childrenOf);
    for (const block of contentOf('Header')) this.#checkHeader(block);
    const [operation, another] = contentOf('Body');
    if (operation === undefined || another !== undefined) throw malformed('the Body must hold exactly one element');
    const [name, namespace] = [operation.localName!, operation.namespaceURI ?? ''];
    if (!xml.isXmlName(name) || !xml.isXmlText(namespace) || name.length + namespace.length > 512)
      throw malformed('the name and namespace of the element in the Body must be valid, and at most 512 characters');
    this.called = { name, namespace };
    const qualified = xml.childrenOf(operation).every(({ namespaceURI }) => namespaceURI !== null);
    this.replyAs({ name: `${name}Response`, namespace, qualified });
    operation.removeAttributeNS(envelope, 'encodingStyle');
    const value = xml.valueOf(operation);
    return typeof value === 'string' && value.trim() === '' ? {} : value;
  }

  write(value: unknown): string {
    const members = value === undefined ? {} : xml.isRecord(value) ? value : { result: value };
    const { name, namespace, qualified } = this.#reply;
    const prefixed = !qualified && namespace !== '';
    const declaration = ` xmlns${prefixed ? ':m' : ''}="${xml.escapeAttribute(xml.escapeText(namespace))}"`;
    const tag = `${prefixed ? 'm:' : ''}${name}`;
    return this.#envelope(xml.elementOf(tag, members, 'reply', declaration));
  }

  fault({ message, ...details }: Failure, status: number): { status: number; text: string } {
    const { sender, receiver } = versions[this.version];
    const code = this.#faultCode ?? (status < 500 && status !== 429 ? sender : receiver);
    const reason = xml.escapeText(message);
    const fields = Object.entries(details).map(([key, value]) => `<${key}>${xml.escapeText(`${value}`)}</${key}>`);
    const detail = `<error xmlns="urn:reflexmq">${fields.join('')}</error>`;
    const fault =
      this.version === '1.1'
        ? `<faultcode>soap:${code}</faultcode><faultstring>${reason}</faultstring><detail>${detail}</detail>`
        : `<soap:Code><soap:Value>soap:${code}</soap:Value></soap:Code>` +
          `<soap:Reason><soap:Text xml:lang="en">${reason}</soap:Text></soap:Reason>` +
          `<soap:Detail>${detail}</soap:Detail>`;
    return {
      status: HTTP_STATUSES.includes(status) ? status : code === 'Sender' ? 400 : 500,
      text: this.#envelope(`<soap:Fault>${fault}</soap:Fault>`),
    };
  }

  #checkHeader(block: Element): void {
    const { envelope, roleAttribute, ourRoles } = versions[this.version];
    const attribute = (name: string) => (block.getAttributeNS(envelope, name) ?? '').trim();
    if (!/^(1|true)$/.test(attribute('mustUnderstand')) || !ourRoles.test(attribute(roleAttribute))) return;
    this.#faultCode = 'MustUnderstand';
    throw malformed(`the header <${block.tagName}> has mustUnderstand, and this server acts on no SOAP header`);
  }

  #envelope(content: string): string {
    const namespaces = `xmlns:soap="${versions[this.version].envelope}" xmlns:xsi="${xml.XSI}"`;
    return `<?xml version="1.0" encoding="utf-8"?><soap:Envelope ${namespaces}><soap:Body>${content}</soap:Body></soap:Envelope>`;
  }
}
