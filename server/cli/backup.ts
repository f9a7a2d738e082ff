import { defineCommand } from './command.js';
import { configFolder, storeFlags } from './flags.js';
import { print, withProgress } from './output.js';

export const backup = defineCommand({
  summary: 'Copy the store into a new folder, also while its server runs',
  operands: 'TARGET',
  flags: storeFlags,
  example: 'reflexmq backup ./backups/monday',

  async run({ config, data }, [target]) {
    const [{ readServerConfig }, { backupLmdb }] = await Promise.all([
      import('../config/index.js'),
      import('../store/lmdb.js'),
    ]);
    const { data: source, store } = await readServerConfig(configFolder(config), { data });
    if (store !== undefined) {
      throw new Error(
        'the configuration names a PostgreSQL "store", and backup copies only the embedded one. Back the database up with pg_dump.',
      );
    }
    await withProgress('Copying the store', backupLmdb(source, target!));
    await print(`Copied ${source} to ${target}. To serve the copy: reflexmq serve --data ${target}`);
  },
});
