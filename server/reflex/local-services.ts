import type { Client } from '../../sdk/client.js';
import { openClient } from '../../sdk/connect.js';
import type { EventOptions } from '../../sdk/contract.js';
import type { UntypedOptions } from '../../sdk/options.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Dial } from '../../sdk/transport/socket.js';
import { IN_PROCESS } from '../transport/in-process.js';
import type { Reflex } from './reflex.js';

interface Running {
  reflex: Reflex;
  client: Client;
}

/**
 * The services that reflexes declare. Each is an ordinary client in this process, and keeps its connection and its
 * mail from one version of its reflex to the next.
 */
export class LocalServices {
  /** By the names of the reflex and its service. */
  readonly #running = new Map<string, Running>();

  constructor(readonly dialAs: (reflex: string) => Dial) {}

  /** The handlers of services that go on change before this returns. It resolves once the server knows of all. */
  async update(reflexes: readonly Reflex[]): Promise<void> {
    const wanted = new Map(
      reflexes.flatMap((reflex) =>
        reflex.hooks.service ? [[JSON.stringify([reflex.name, reflex.hooks.service.name]), reflex] as const] : [],
      ),
    );
    const leaving = [...this.#running].filter(([key]) => !wanted.has(key));
    for (const [key, running] of leaving) {
      this.#running.delete(key);
      void running.client.close({}).finally(() => running.reflex.release());
    }
    await Promise.all(
      [...wanted].map(([key, reflex]) =>
        this.#run(key, reflex).catch((error: unknown) =>
          reflex.log.error({ reason: messageOf(error) }, 'its service was refused'),
        ),
      ),
    );
  }

  /** Stops them without leaving, so that they are warm when the server starts again. */
  stop(): void {
    for (const { client, reflex } of this.#running.values()) {
      client.abandon();
      reflex.release();
    }
    this.#running.clear();
  }

  async #run(key: string, reflex: Reflex): Promise<void> {
    const before = this.#running.get(key);
    if (before?.reflex === reflex) return;
    const options = optionsOf(reflex);
    if (before === undefined) {
      const client = await openClient(options, this.dialAs(reflex.name));
      reflex.hold();
      return void this.#running.set(key, { reflex, client });
    }
    reflex.hold();
    this.#running.set(key, { reflex, client: before.client });
    const { type, properties, status, priority, events } = before.client.declare(options);
    try {
      await (await before.client.session()).call('declare', { type, properties, status, priority, events });
    } finally {
      // Until the server has the new declaration, an event that is gone may still reach its old handler.
      before.reflex.release();
    }
  }
}

function optionsOf(reflex: Reflex): UntypedOptions {
  const { events, ...service } = reflex.hooks.service!;
  const hold = ({ handler, ...settings }: EventOptions): EventOptions => ({
    ...settings,
    async handler(body, message) {
      reflex.hold();
      try {
        return await handler!(body, message);
      } finally {
        reflex.release();
      }
    },
  });
  const held = Object.fromEntries(Object.entries(events).map(([event, options]) => [event, hold(options)]));
  return { ...service, servers: IN_PROCESS, key: service.name, events: held };
}
