import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { withoutSecrets } from '../../sdk/protocol/servers-list.js';
import { printable } from '../base/printable.js';
import { asyncApiOf } from '../contracts/asyncapi.js';
import { type ServiceContracts, catalogOf } from '../contracts/catalog.js';
import { typeScriptOf } from '../contracts/typescript.js';
import { withService } from './client.js';
import { defineCommand, UsageError, type Values } from './command.js';
import { profileOf } from './input.js';
import { note, print } from './output.js';
import { reachFlags } from './reach.js';
import { counted } from './words.js';

const contractFlags = { out: ['PATH', 'write this file, and not standard output'], ...reachFlags } as const;
const notes = ['It covers the named services that are registered now, or those that match PROFILE.'];

function writeContract(
  flags: Values<typeof contractFlags>,
  profile: string | undefined,
  textOf: (catalog: ServiceContracts, url: string) => string,
): Promise<void> {
  const match = profile === undefined ? {} : profileOf(profile);
  return withService(flags, async (service) => {
    const catalog = catalogOf(await service.services(match));
    // An empty contract would replace a good one.
    if (catalog.length === 0)
      throw new ReflexError('NOT_FOUND', 'no named service with events matches. Start the services first.');
    for (const { name, events } of catalog)
      for (const event of events.filter(({ bodies, replies }) => bodies.length > 1 || replies.length > 1))
        await note(
          `The instances of "${name}" disagree on "${event.name}". The contract allows what any of them does.`,
        );
    const lines = textOf(catalog, withoutSecrets(service.server.url)).split('\n');
    if (flags.out === undefined) return print(lines);
    await mkdir(dirname(flags.out), { recursive: true });
    await writeFile(flags.out, `${lines.map(printable).join('\n')}\n`);
    await note(`Wrote ${counted(catalog.length, 'service')} to ${flags.out}.`);
  });
}

export const types = defineCommand({
  summary: "Write the TypeScript contract type of a server's services",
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
  summary: "Write an AsyncAPI 3 document of a server's services, as JSON",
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
