import { type Command, configFolder, integerFlag, storeFlags } from './command.js';

export const check: Command = {
  summary: 'Load the configuration and every reflex, without serving or opening the store',
  operands: '',
  flags: { config: storeFlags.config!, role: ['N', 'check as a server of this role'] },
  example: 'reflexmq check --config ./config',

  async run({ config, role }) {
    const { checkServer } = await import('../server.js');
    const names = await checkServer({ config: configFolder(config), role: integerFlag('role', role) });
    console.log(`The configuration is good. Reflexes, in order: ${names.join(', ') || 'none'}.`);
  },
};
