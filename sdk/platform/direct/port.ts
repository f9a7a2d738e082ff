import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Lru } from '../../base/lru.js';
import { encodeReply } from '../../inbox/answer.js';
import type { DirectOptions } from '../../options.js';
import { Span } from '../../protocol/bytes.js';
import { messageOf, ReflexError } from '../../protocol/errors.js';
import type { Ticket } from '../../protocol/types.js';
import { DirectConnection } from './connection.js';

/** How long a worker keeps its place for a caller. */
const TICKET_MS = 2000;
const MAX_CONNECTIONS = 4096;
const MAX_EARLY_CALLERS = 16_384;

/** Where a worker takes the bodies of direct requests. It serves only tickets that its server has given it. */
export class DirectPort {
  readonly #server = createServer();
  readonly #connections = new Set<DirectConnection>();
  // The ticket and its caller come by different ways, so either may be first. Both are by the ticket's name.
  readonly #earlyCallers = new Lru<string, DirectConnection>(MAX_EARLY_CALLERS);
  readonly #earlyTickets = new Map<string, (caller: DirectConnection) => void>();
  port = 0;

  static async open(this: void, { host = '127.0.0.1', port = 0 }: DirectOptions): Promise<DirectPort> {
    const opened = new DirectPort();
    await opened.#listen(host, port).catch((error: unknown) => {
      throw new ReflexError('INVALID_ARGUMENT', `"direct" cannot listen on ${host}:${port}: ${messageOf(error)}`);
    });
    return opened;
  }

  /** Waits for the ticket's caller, and answers it with what `run` gives. Resolves to whether it ran. */
  async serve(
    ticket: Ticket,
    signal: AbortSignal,
    maxBytes: number,
    run: (body: unknown) => unknown,
  ): Promise<boolean> {
    const aborted = new Promise<undefined>((resolve) => signal.addEventListener('abort', () => resolve(undefined)));
    const connection = this.#earlyCallers.get(ticket.name) ?? (await this.#awaitCaller(ticket, aborted));
    this.#earlyCallers.delete(ticket.name);
    if (connection === undefined || connection.socket.destroyed) return false;
    try {
      // Also until the asking has left, so that replies do not pile up for a caller that reads nothing.
      const reading = Promise.all([connection.receive(ticket, maxBytes), connection.send(ticket)]);
      const read = await Promise.race([reading.catch(() => undefined), aborted]);
      if (read === undefined || signal.aborted) return false;
      const reply = encodeReply(await run(read[0]), maxBytes);
      if (!(reply instanceof Span)) throw Object.assign(new Error(reply.reason), { expose: reply.expose });
      // Its place is free only once the reply has left, or closing could cut it short.
      if (!signal.aborted) await Promise.race([connection.send(ticket, reply), aborted]);
      return true;
    } finally {
      connection.forget(ticket);
    }
  }

  close(): void {
    this.#server.close();
    for (const connection of this.#connections) connection.close();
  }

  async #listen(host: string, port: number): Promise<void> {
    const server = this.#server;
    server.maxConnections = MAX_CONNECTIONS;
    server.on('connection', (socket) => {
      const connection: DirectConnection = new DirectConnection(socket, 'worker', (name) =>
        this.#meet(name, connection),
      );
      this.#connections.add(connection);
      socket.on('close', () => this.#connections.delete(connection));
    });
    await once(server.listen({ host, port }), 'listening');
    // Failing to accept one connection only sends its requests through the server.
    server.on('error', () => {});
    this.port = (server.address() as AddressInfo).port;
  }

  #meet(name: string, connection: DirectConnection): void {
    const callers = this.#earlyCallers;
    const waiting = this.#earlyTickets.get(name);
    if (waiting !== undefined) return waiting(connection);
    if (callers.get(name) === undefined) callers.set(name, connection);
  }

  async #awaitCaller({ name }: Ticket, aborted: Promise<undefined>): Promise<DirectConnection | undefined> {
    let timer;
    const connection = await new Promise<DirectConnection | undefined>((resolve) => {
      this.#earlyTickets.set(name, resolve);
      timer = setTimeout(resolve, TICKET_MS, undefined);
      void aborted.then(resolve);
    });
    clearTimeout(timer);
    this.#earlyTickets.delete(name);
    return connection;
  }
}
