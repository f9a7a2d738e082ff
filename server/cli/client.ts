import { connect, type ConnectOptions, type Service } from '../../sdk/index.js';
import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Values } from './command.js';
import { CallFailed, Interrupted } from './exit.js';
import { durationFlag } from './flags.js';
import { note, withProgress } from './output.js';
import { reachFlags, serversOf, tokenOf } from './reach.js';

const CONNECT_MS = 3000;
const CLOSE_MS = 1000;

export const clientFlags = { json: ['', 'print JSON, for scripts'], ...reachFlags } as const;

/** Runs `work` with a connected service, and closes it. Ctrl-C aborts `signal` and ends the wait for `work`. */
export async function withService(
  flags: Values<typeof reachFlags>,
  work: (service: Service, signal: AbortSignal) => Promise<void>,
  declaration: ConnectOptions = {},
): Promise<void> {
  const connectTimeoutMs = durationFlag('connect-timeout', flags['connect-timeout']) ?? CONNECT_MS;
  const [servers, token] = await Promise.all([serversOf(flags), tokenOf(flags)]);
  const stop = new AbortController();
  const interrupted = new Promise<never>((_resolve, reject) => {
    for (const name of ['SIGINT', 'SIGTERM'] as const) {
      // The listener stays, since `npx` passes on a Ctrl-C that the terminal has already sent.
      process.on(name, () => {
        reject(new Interrupted(name));
        stop.abort();
      });
    }
  });
  let service: Service | undefined;
  try {
    const connecting = connect({ ...declaration, servers, token, connectTimeoutMs });
    service = await withProgress('Connecting', Promise.race([interrupted, connecting]));
    await Promise.race([interrupted, work(service, stop.signal)]);
  } catch (error) {
    throw error instanceof ReflexError ? new CallFailed(toFailure(error)) : error;
  } finally {
    await service?.close({ timeoutMs: CLOSE_MS });
  }
}

/** For a command that runs until it is stopped: that is no failure, and it tells of a lost connection. */
export function untilStopped(...[flags, work, declaration]: Parameters<typeof withService>): Promise<void> {
  const watched: typeof work = (service, signal) => {
    let open = true;
    service.on('state', ({ is }) => {
      if (is === 'connecting' && open) void note('The connection is lost. Trying again.');
      if (is === 'open' && !open) void note(`Connected to ${service.server.name}.`);
      open = is === 'open';
    });
    return work(service, signal);
  };
  return withService(flags, watched, declaration).catch((error: unknown) => {
    if (!(error instanceof Interrupted)) throw error;
  });
}

/** For `catch`: turns these codes into `undefined`. */
export function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof ReflexError && codes.includes(error.code))) throw error;
  };
}
