import type { UntypedOptions } from '../options.js';
import { ReflexError } from '../protocol/errors.js';
import { randomSecret } from '../protocol/ids.js';
import type { Dial } from '../transport/socket.js';
import { dialer } from './node-dial.js';
import { bootstrap } from './node-worker-input.js';

/** The options and the dial for a `connect()` that is a worker's. Nothing for any other. */
export async function asWorker(given: UntypedOptions): Promise<[UntypedOptions, Dial] | undefined> {
  if (typeof given !== 'object' || given === null) return undefined;
  const { pool, ...options } = given;
  // Lets the server tell a client that is back from another client with the same secret.
  const tag = randomSecret().slice(0, 12);
  if (pool !== undefined) {
    if (typeof pool?.id !== 'string' || typeof pool.secret !== 'string')
      throw new ReflexError('INVALID_ARGUMENT', '"pool" is { id, secret }: two strings, as in server.json');
    return [options, dialer({ identity: `pool/${pool.id}#${tag}`, secret: pool.secret })];
  }
  const handed = options.servers === undefined ? await bootstrap() : undefined;
  if (handed === undefined) return undefined;
  const { url, identity, secret } = handed;
  return [{ ...options, servers: url }, dialer({ identity: `${identity}#${tag}`, secret })];
}
