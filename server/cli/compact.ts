import { defineCommand } from './command.js';
import { configFolder, storeFlags } from './flags.js';
import { print, withProgress } from './output.js';

const mebibytes = (bytes: number) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

export const compact = defineCommand({
  summary: "Give the free space in a stopped server's store back to the disk",
  operands: '',
  flags: storeFlags,
  example: 'reflexmq compact --data ./data',

  async run({ config, data }) {
    const [{ readServerConfig }, { compactLmdb }] = await Promise.all([
      import('../config/index.js'),
      import('../store/lmdb.js'),
    ]);
    const { data: folder, store } = await readServerConfig(configFolder(config), { data });
    if (store !== undefined) {
      throw new Error(
        'the configuration names a PostgreSQL "store", and compact works only on the embedded one. Stop the servers, and run "vacuum full reflexmq.entries" in the database.',
      );
    }
    const { before, after } = await withProgress('Compacting the store', compactLmdb(folder));
    await print(`Compacted ${folder} from ${mebibytes(before)} to ${mebibytes(after)}.`);
  },
});
