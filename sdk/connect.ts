import { nodeOnly } from '#node-only';
import { platform } from '#platform';
import { Client } from './client.js';
import type { AnyContract } from './contract.js';
import {
  checkSettings,
  invalid,
  locationOf,
  type OptionsFor,
  type OutboxOptions,
  type UntypedOptions,
} from './options.js';
import { Service } from './service.js';
import type { Dial } from './transport/socket.js';

export async function openClient(options: UntypedOptions, dial: Dial): Promise<Client> {
  checkSettings(options);
  const client = new Client(options, dial);
  await client.open();
  return client;
}

/** Resolves once a server has accepted the declaration. From then on the service reconnects by itself. */
export async function connect<
  Contract = AnyContract,
  Name extends keyof Contract = keyof Contract,
  Schemas = never,
  Replies = unknown,
>(options: OptionsFor<Contract, Name, Schemas, Replies> = {} as never): Promise<Service<Contract, Contract[Name]>> {
  const given = options as UntypedOptions;
  return new Service(await openClient(...((await nodeOnly.asWorker?.(given)) ?? [given, platform.dial])));
}

/** Deletes a durable outbox that no service has open, with its unconfirmed sends. */
export async function purgeOutbox(outbox: OutboxOptions): Promise<void> {
  const location = locationOf(outbox);
  if (location === undefined) throw invalid('purgeOutbox() needs { directory } or { indexedDB }');
  await (await platform.openDisk(location, false))?.destroy();
}
