import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { fieldsOf, matchesText, type Profile } from '../../sdk/protocol/profile.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { printable } from '../base/printable.js';
import { asyncApiOf } from '../contracts/asyncapi.js';
import { type Catalog, type RoomContracts, roomContractsOf, serviceContractsOf } from '../contracts/catalog.js';
import { typeScriptOf } from '../contracts/typescript.js';
import { ignoring, withService } from './client.js';
import { defineCommand, UsageError, type Values } from './command.js';
import { profileOf } from './input.js';
import { note, print } from './output.js';
import { reachFlags } from './reach.js';
import { counted } from './words.js';

const contractFlags = { out: ['PATH', 'write this file, and not standard output'], ...reachFlags } as const;
const notes = [
  'It covers the named services that are registered now and the rooms that have "events", or those that match PROFILE.',
];

/** Rooms have only a name, so a profile with other fields matches none. */
async function roomsOf(service: Service, match: Profile): Promise<RoomContracts> {
  const { name = '*', ...others } = fieldsOf(match);
  if (Object.keys(others).length > 0) return [];
  const settings = await service.admin('roomSettings', {}).catch(ignoring('FORBIDDEN'));
  if (settings === undefined) await note('Rooms are left out: reading their settings takes the "administer" grant.');
  return roomContractsOf(settings ?? []).filter((room) => matchesText(name, room.match));
}

function writeContract(
  flags: Values<typeof contractFlags>,
  profile: string | undefined,
  textOf: (catalog: Catalog, url: string) => string,
): Promise<void> {
  const match = profile === undefined ? {} : profileOf(profile);
  return withService(flags, async (service) => {
    const services = serviceContractsOf(await service.services(match));
    const rooms = await roomsOf(service, match);
    // An empty contract would replace a good one.
    if (services.length + rooms.length === 0)
      throw new ReflexError('NOT_FOUND', 'no named service or room with events matches. Start the services first.');
    for (const { name, events } of services)
      for (const event of events.filter(({ bodies, replies }) => bodies.length > 1 || replies.length > 1))
        await note(
          `The instances of "${name}" disagree on "${event.name}". The contract allows what any of them does.`,
        );
    const lines = textOf({ services, rooms }, withoutSecrets(service.server.url)).split('\n');
    if (flags.out === undefined) return print(lines);
    await mkdir(dirname(flags.out), { recursive: true });
    await writeFile(flags.out, `${lines.map(printable).join('\n')}\n`);
    const more = rooms.length > 0 ? ` and ${counted(rooms.length, 'room pattern')}` : '';
    await note(`Wrote ${counted(services.length, 'service')}${more} to ${flags.out}.`);
  });
}

export const types = defineCommand({
  summary: "Write the TypeScript contract type of a server's services and rooms",
  operands: '[PROFILE]',
  notes,
  flags: { name: ['NAME', 'the name of the type (default Contract)'], ...contractFlags },
  example: 'reflexmq types --out src/contract.ts',

  async run({ name = 'Contract', ...flags }, [profile]) {
    if (!/^[A-Z]\w*$/.test(name) || name === 'Uint8Array')
      throw new UsageError('--name takes a capital letter and then letters and digits, such as Shop');
    await writeContract(flags, profile, (catalog) => typeScriptOf(catalog, name));
  },
});

export const asyncapi = defineCommand({
  summary: "Write an AsyncAPI 3 document of a server's services and rooms, as JSON",
  operands: '[PROFILE]',
  notes,
  flags: {
    title: ['TEXT', "the document's title (default ReflexMQ services)"],
    'api-version': ['TEXT', 'the version of your API (default 1.0.0)'],
    ...contractFlags,
  },
  example: 'reflexmq asyncapi --title Shop --out asyncapi.json',

  run: ({ title = 'ReflexMQ services', 'api-version': version = '1.0.0', ...flags }, [profile]) =>
    writeContract(flags, profile, (catalog, url) =>
      JSON.stringify(asyncApiOf(catalog, { title, version }, url), undefined, 2),
    ),
});
