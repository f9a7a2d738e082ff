import { connect } from 'node:net';
import type { Span } from '../../protocol/bytes.js';
import { encode } from '../../protocol/encode.js';
import type { Notices } from '../../protocol/operations.js';
import { DirectConnection } from './connection.js';

const NO_KEY = Buffer.alloc(32).toString('base64');

/** By the worker's address. All the clients of a process share them. */
const connections = new Map<string, DirectConnection>();
/** Those whose worker has not yet asked for the body, by the ticket's name. */
const unasked = new Map<string, DirectCall>();

/** Takes one body to the worker that a ticket names, and brings its reply back. */
export class DirectCall {
  readonly connection: DirectConnection;
  readonly reply: Promise<unknown>;

  constructor(
    readonly ticket: Notices['ticket'],
    readonly body: Span,
    maxBytes: number,
  ) {
    this.connection = linkTo(ticket.host, ticket.port);
    this.reply = this.connection.receive(ticket, maxBytes);
    unasked.set(ticket.name, this);
    void this.connection.send(ticket);
  }

  end(): void {
    unasked.delete(this.ticket.name);
    this.connection.forget(this.ticket);
  }
}

function linkTo(host: string, port: number): DirectConnection {
  const address = `${host}:${port}`;
  const known = connections.get(address);
  if (known?.socket.writable) return known;
  const connection: DirectConnection = new DirectConnection(connect({ host, port }).unref(), 'caller', (name) =>
    sendBody(connection, name),
  );
  connection.socket.on('close', () => connections.get(address) === connection && connections.delete(address));
  connections.set(address, connection);
  return connection;
}

function sendBody(connection: DirectConnection, name: string): void {
  const call = unasked.get(name);
  unasked.delete(name);
  if (call !== undefined) void call.connection.send(call.ticket, call.body);
  // The request has ended here. A body under the wrong key ends the worker's wait, and leaves the connection to the others.
  else void connection.send({ name, key: NO_KEY }, encode(undefined));
}
