import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Lru } from '../../base/lru.js';
import { encodeReply } from '../../inbox/answer.js';
import type { DirectOptions } from '../../options.js';
import { Span } from '../../protocol/bytes.js';
import { messageOf, ReflexError } from '../../protocol/errors.js';
import type { Ticket } from '../../protocol/types.js';
import { Link } from './link.js';

/** How long a worker keeps its place for a caller. */
const TICKET_MS = 2000;
const MAX_CONNECTIONS = 4096;
const MAX_EARLY_CALLERS = 16_384;

/** Where a worker takes the bodies of direct requests. It serves only tickets that its server has given it. */
export class DirectPort {
  readonly #server = createServer();
  readonly #links = new Set<Link>();
  // The ticket and its caller come by different ways, so either may be first. Both are by the ticket's name.
  readonly #earlyCallers = new Lru<string, Link>(MAX_EARLY_CALLERS);
  readonly #earlyTickets = new Map<string, (caller: Link) => void>();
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
    const link = this.#earlyCallers.get(ticket.name) ?? (await this.#awaitCaller(ticket, aborted));
    this.#earlyCallers.delete(ticket.name);
    if (link === undefined || link.socket.destroyed) return false;
    try {
      // Also until the asking has left, so that replies do not pile up for a caller that reads nothing.
      const reading = Promise.all([link.receive(ticket, maxBytes), link.send(ticket)]);
      const read = await Promise.race([reading.catch(() => undefined), aborted]);
      if (read === undefined || signal.aborted) return false;
      const reply = encodeReply(await run(read[0]), maxBytes);
      if (!(reply instanceof Span)) throw Object.assign(new Error(reply.reason), { expose: reply.expose });
      // Its place is free only once the reply has left, or closing could cut it short.
      if (!signal.aborted) await Promise.race([link.send(ticket, reply), aborted]);
      return true;
    } finally {
      link.forget(ticket);
    }
  }

  close(): void {
    this.#server.close();
    for (const link of this.#links) link.close();
  }

  async #listen(host: string, port: number): Promise<void> {
    const server = this.#server;
    server.maxConnections = MAX_CONNECTIONS;
    server.on('connection', (socket) => {
      const link: Link = new Link(socket, 'worker', (name) => this.#meet(name, link));
      this.#links.add(link);
      socket.on('close', () => this.#links.delete(link));
    });
    await once(server.listen({ host, port }), 'listening');
    // Failing to accept one connection only sends its requests through the server.
    server.on('error', () => {});
    this.port = (server.address() as AddressInfo).port;
  }

  #meet(name: string, link: Link): void {
    const callers = this.#earlyCallers;
    const waiting = this.#earlyTickets.get(name);
    if (waiting !== undefined) return waiting(link);
    if (callers.get(name) === undefined) callers.set(name, link);
  }

  async #awaitCaller({ name }: Ticket, aborted: Promise<undefined>): Promise<Link | undefined> {
    let timer;
    const link = await new Promise<Link | undefined>((resolve) => {
      this.#earlyTickets.set(name, resolve);
      timer = setTimeout(resolve, TICKET_MS, undefined);
      void aborted.then(resolve);
    });
    clearTimeout(timer);
    this.#earlyTickets.delete(name);
    return link;
  }
}
