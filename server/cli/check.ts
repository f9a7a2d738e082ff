import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseServersList } from '../../sdk/protocol/servers-list.js';
import { defineCommand } from './command.js';
import { configFolder, integerFlag, storeFlags } from './flags.js';
import { print } from './output.js';

export const check = defineCommand({
  summary: 'Load the configuration, servers.lst and every reflex, without serving or opening the store',
  operands: '',
  flags: { config: storeFlags.config, role: ['N', 'check as a server of this role'] },
  example: 'reflexmq check --config ./config',

  async run({ config, role }) {
    const folder = configFolder(config);
    const list = folder && join(folder, 'servers.lst');
    if (list && existsSync(list)) parseServersList(await readFile(list, 'utf8'), list);
    const { checkServer } = await import('../server.js');
    const names = await checkServer({ config: folder, role: integerFlag('role', role) });
    await print(`The configuration is good. Reflexes, in order: ${names.join(', ') || 'none'}.`);
  },
});
