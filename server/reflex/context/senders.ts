import type { Client } from '../../../sdk/client.js';
import { openClient } from '../../../sdk/connect.js';
import type { RequestOptions, SubmitOptions } from '../../../sdk/contract.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import type { Profile } from '../../../sdk/protocol/profile.js';
import type { JobStatus, Verb } from '../../../sdk/protocol/types.js';
import type { Dial } from '../../../sdk/transport/socket.js';
import { IN_PROCESS, SERVER_CLOSED } from '../../transport/in-process.js';
import { currentHops, HOPS_HEADER, hopsOf, MAX_HOPS } from '../hops.js';
import type { Reflex } from '../reflex.js';

/** What reflexes send. Each entry has one client for all of its versions, which is what keeps its order. */
export class Senders {
  readonly #clients = new Map<string, Promise<Client>>();
  #stopped = false;

  constructor(readonly dialAs: (reflex: string) => Dial) {}

  async send(
    reflex: Reflex,
    verb: Verb,
    to: Profile,
    event: string,
    body: unknown,
    options: RequestOptions & SubmitOptions = {},
  ): Promise<unknown> {
    const hops = Math.max(currentHops(), hopsOf(options.headers ?? {})) + 1;
    if (hops > MAX_HOPS)
      throw new ReflexError('REJECTED', `"${event}" is in a loop: reflexes have passed it on ${MAX_HOPS} times`);
    // Copied now, since a body is what it is at the moment of the call.
    const snapshot = decode(encode(body));
    const headers = { ...options.headers, [HOPS_HEADER]: hops };
    const client = await this.#clientOf(reflex);
    return client.outbox.send(verb, to, event, snapshot, { ...options, headers });
  }

  async status(reflex: Reflex, id: string): Promise<JobStatus> {
    const client = await this.#clientOf(reflex);
    return (await client.session()).call('status', { id });
  }

  async #clientOf(reflex: Reflex): Promise<Client> {
    await reflex.live;
    if (this.#stopped) throw new ReflexError('CLOSED', 'the server is shutting down');
    if (!this.#clients.has(reflex.name))
      this.#clients.set(reflex.name, openClient({ servers: IN_PROCESS }, this.dialAs(reflex.name)));
    return this.#clients.get(reflex.name)!;
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    for (const client of await Promise.allSettled(this.#clients.values()))
      if (client.status === 'fulfilled') client.value.abandon(SERVER_CLOSED);
  }
}
