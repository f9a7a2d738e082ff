import type { OnProgress } from '../migrate/copier.js';
import { defineCommand, UsageError } from './command.js';
import { configFolder, storeFlags } from './flags.js';
import { note, print } from './output.js';

const PROGRESS_MS = 2000;

export const migrate = defineCommand({
  summary: "Copy a stopped server's store into PostgreSQL, or a stopped cluster's into a folder",
  operands: '',
  flags: {
    from: ['STORE', 'the data folder or postgres:// URL to read, which is left as it is'],
    to: ['STORE', 'the new database or folder to write'],
    config: storeFlags.config,
  },
  example: 'reflexmq migrate --from ./data --to postgres://mq@db.example.com/mq',

  async run({ from, to, config }) {
    if (!from || !to) throw new UsageError('migrate needs --from and --to. See reflexmq migrate --help.');
    const [{ readServerConfig }, { isUrl, migrateStore }, { readQuotas }] = await Promise.all([
      import('../config/index.js'),
      import('../migrate/index.js'),
      import('../migrate/quotas.js'),
    ]);
    if (isUrl(from) === isUrl(to))
      throw new UsageError('one of --from and --to must be a folder, and the other a postgres:// URL.');
    const folder = configFolder(config);
    const { cluster, limits } = await readServerConfig(folder, {});
    const done = await migrateStore({
      from,
      to,
      partitions: cluster.partitions,
      quotas: folder !== undefined && isUrl(to) ? await readQuotas(folder) : [],
      sendWindow: limits.sendWindow,
      onProgress: progressLines(),
    });
    await print(`Copied ${done.messages} messages from ${done.from} to ${done.to}.`);
    await print(`Read back ${done.rows} rows with the checksum ${done.checksum}, as written.`);
    await print(`To serve the copy: reflexmq serve ${isUrl(to) ? '--store URL' : `--data ${to}`}`);
  },
});

function progressLines(): OnProgress {
  let last = performance.now();
  return (step, rows, bytes) => {
    if (performance.now() - last < PROGRESS_MS) return;
    last = performance.now();
    void note(`${step}: ${rows} rows, ${Math.round(bytes / 2 ** 20)} MiB so far`);
  };
}
