// The child process of `takeSnapshot`. If it fails, it prints why.
import { openEnvironment } from '../../sdk/platform/lmdb/environment.js';
import { messageOf } from '../../sdk/protocol/errors.js';

const [path, snapshot] = process.argv.slice(2) as [string, string];
try {
  const source = await openEnvironment(path, true);
  await source.backup(snapshot, false).finally(() => source.close());
} catch (error) {
  process.stdout.write(messageOf(error));
  process.exitCode = 1;
}
