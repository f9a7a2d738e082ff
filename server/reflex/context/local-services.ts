import type { Client } from '../../../sdk/client.js';
import { openClient } from '../../../sdk/connect.js';
import type { EventOptions } from '../../../sdk/contract.js';
import type { UntypedOptions } from '../../../sdk/options.js';
import { messageOf, ReflexError } from '../../../sdk/protocol/errors.js';
import { changeablePartOf } from '../../../sdk/protocol/operations.js';
import type { Dial } from '../../../sdk/transport/socket.js';
import { IN_PROCESS, SERVER_CLOSED } from '../../transport/in-process.js';
import type { LocalService } from '../api.js';
import { causedBy } from '../hops.js';
import type { Reflex } from '../reflex.js';
import { attributeTo } from '../uncaught.js';

interface Running {
  reflex: Reflex;
  service: LocalService;
  client: Promise<Client>;
  /** Set once it has connected, so that its handlers can be changed in the same step as the chain. */
  open?: Client;
}

/**
 * The services that reflexes declare. Each is an ordinary client in this process, and keeps its connection and its
 * mail from one version of its reflex to the next.
 */
export class LocalServices {
  /** By the names of the reflex and its service. */
  readonly #running = new Map<string, Running>();

  constructor(
    readonly dialAs: (reflex: string) => Dial,
    readonly keySuffix: string,
  ) {}

  /** The handlers of services that go on change before this returns. It resolves once the server knows of all. */
  async update(reflexes: readonly Reflex[]): Promise<void> {
    const wanted = new Map(
      reflexes.flatMap((reflex) =>
        reflex.service ? [[JSON.stringify([reflex.name, reflex.service.name]), reflex] as const] : [],
      ),
    );
    for (const [key, { client, reflex }] of this.#running) {
      if (wanted.has(key)) continue;
      this.#running.delete(key);
      void client.then((open) => open.close({}), ignore).finally(() => reflex.release());
    }
    const report = (reflex: Reflex) => (error: unknown) =>
      reflex.log.error({ reason: messageOf(error) }, 'its service was refused');
    await Promise.all([...wanted].map(([key, reflex]) => this.#run(key, reflex).catch(report(reflex))));
  }

  /** Stops them without leaving, so that they are warm when the server starts again. */
  async stop(): Promise<void> {
    for (const { client } of this.#running.values()) await client.then((open) => open.abandon(SERVER_CLOSED), ignore);
  }

  async #run(key: string, reflex: Reflex): Promise<void> {
    const before = this.#running.get(key);
    const service = reflex.service!;
    if (before?.service === service && before.reflex === reflex) return;
    const options = { ...optionsOf(reflex, service), key: service.name + this.keySuffix };
    const client = before?.client ?? this.#open(options, reflex);
    const running: Running = { reflex, service, client, open: before?.open };
    reflex.hold();
    this.#running.set(key, running);
    try {
      running.open ??= await client.catch((error: unknown) => {
        // Forgotten, so that the next reload connects anew.
        if (this.#running.get(key) === running && this.#running.delete(key)) reflex.release();
        throw error;
      });
      if (before === undefined) return;
      const params = changeablePartOf(running.open.declare(options));
      await (await running.open.session()).call('declare', params);
    } finally {
      // Until the server has the new declaration, an event that is gone may still reach its old handler.
      before?.reflex.release();
    }
  }

  async #open(options: UntypedOptions, { name }: Reflex): Promise<Client> {
    const client = await openClient(options, this.dialAs(name));
    // A handler's fault goes to the server's log, and need not be printed as well.
    client.events.on('error', ignore);
    return client;
  }
}

function ignore(): void {}

function optionsOf(reflex: Reflex, { events, ...service }: LocalService): UntypedOptions {
  const contain = (event: string, { handler, ...settings }: EventOptions): EventOptions => ({
    ...settings,
    async handler(body, message) {
      if (!reflex.bundle.trusted) {
        const { signal } = message;
        signal.addEventListener('abort', () => attributeTo(reflex, signal.reason));
      }
      reflex.hold();
      try {
        const sender = message.from.user ?? message.from.id;
        return await reflex.call(sender, () => causedBy(message.headers, () => handler!(body, message)));
      } catch (error) {
        // A `ReflexError` is an answer that the handler means to give. Anything else is a fault in it.
        if (!(error instanceof ReflexError)) reflex.failed(`the handler of "${event}"`, error);
        throw error;
      } finally {
        reflex.release();
      }
    },
  });
  const contained = Object.fromEntries(
    Object.entries(events).map(([event, options]) => [event, contain(event, options)]),
  );
  return { ...service, servers: IN_PROCESS, events: contained };
}
