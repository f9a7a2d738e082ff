import { connect } from 'node:net';
import type { Span } from '../../protocol/bytes.js';
import { encode } from '../../protocol/encode.js';
import type { Notices } from '../../protocol/operations.js';
import { Link } from './link.js';

const NO_KEY = Buffer.alloc(32).toString('base64');

/** By the worker's address. All the clients of a process share them. */
const links = new Map<string, Link>();
/** Those whose worker has not yet asked for the body, by the ticket's name. */
const unasked = new Map<string, Visit>();

/** Takes one body to the worker that a ticket names, and brings its reply back. */
export class Visit {
  readonly link: Link;
  readonly reply: Promise<unknown>;

  constructor(
    readonly ticket: Notices['ticket'],
    readonly body: Span,
    maxBytes: number,
  ) {
    this.link = linkTo(ticket.host, ticket.port);
    this.reply = this.link.receive(ticket, maxBytes);
    unasked.set(ticket.name, this);
    void this.link.send(ticket);
  }

  end(): void {
    unasked.delete(this.ticket.name);
    this.link.forget(this.ticket);
  }
}

function linkTo(host: string, port: number): Link {
  const address = `${host}:${port}`;
  const known = links.get(address);
  if (known?.socket.writable) return known;
  const link: Link = new Link(connect({ host, port }).unref(), 'caller', (name) => sendBody(link, name));
  link.socket.on('close', () => links.get(address) === link && links.delete(address));
  links.set(address, link);
  return link;
}

function sendBody(link: Link, name: string): void {
  const visit = unasked.get(name);
  unasked.delete(name);
  if (visit !== undefined) void visit.link.send(visit.ticket, visit.body);
  // The request has ended here. A body under the wrong key ends the worker's wait, and leaves the link to the others.
  else void link.send({ name, key: NO_KEY }, encode(undefined));
}
