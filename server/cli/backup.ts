import { type Command, configFolder, storeFlags, UsageError } from './command.js';

export const backup: Command = {
  summary: 'Copy the store into a new folder, also while its server runs',
  operands: 'TARGET',
  flags: storeFlags,
  example: 'reflexmq backup ./backups/monday',

  async run({ config, data }, [target]) {
    if (target === undefined) throw new UsageError('backup needs the folder to write. See reflexmq backup --help.');
    const [{ readServerConfig }, { backupLmdb }] = await Promise.all([
      import('../config/index.js'),
      import('../store/lmdb.js'),
    ]);
    const source = (await readServerConfig(configFolder(config), { data })).data;
    await backupLmdb(source, target);
    console.log(`Copied ${source} to ${target}. To serve the copy: reflexmq serve --data ${target}`);
  },
};
