import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createServer, type Server, type ServerOptions } from './server.js';

/** A real server for one test: on a free loopback port, logging only errors, with a store that `close()` deletes. */
export async function createTestServer(options: ServerOptions = {}): Promise<Server> {
  const data = await mkdtemp(join(tmpdir(), 'reflexmq-'));
  const removeData = () => rm(data, { recursive: true, force: true });
  try {
    const server = await createServer({
      host: '127.0.0.1',
      port: 0,
      logLevel: 'error',
      shutdownMs: 0,
      data,
      ...options,
    });
    return { ...server, close: () => server.close().then(removeData) };
  } catch (error) {
    await removeData();
    throw error;
  }
}
