// Preloaded into a server. At SIGUSR2 it leaves an error uncaught that no reflex has any part in.
import { createReadStream } from 'node:fs';
import pg from 'pg';

const faults = {
  async 'a ReflexError'() {
    const { openDatabase } = await import('../../dist/server/store/postgres/index.js');
    void openDatabase('nonsense', {});
  },
  'a throw in a package': () => setImmediate(pg.escapeIdentifier),
  'a rejection in a package': () => void Promise.resolve().then(pg.escapeIdentifier),
  "a stream's error": () => createReadStream(new URL('missing', import.meta.url)),
};
process.on('SIGUSR2', faults[new URL(import.meta.url).searchParams.get('fault')]);
