import { syncBuiltinESMExports } from 'node:module';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Logger } from '../base/log.js';
import type { Reflex } from './reflex.js';

const OWN_CODE = new URL('../../', import.meta.url).href;

/** Versions that have been retired stay for a while: what they started may still fail. */
const AFTERLIFE_MS = 60_000;
const RETIRED_KEPT = 8;

class ExitCall extends Error {}

const watched = new Set<Reflex>();
let retired: { reflex: Reflex; until: number }[] = [];
let unguard: (() => void) | undefined;
let serverLog: Logger | undefined;
let ownsProcess = false;

/**
 * For a process that runs nothing but the server. There an uncaught error with no frame of the server's own in its
 * stack, such as that of a `fetch` nobody awaited, can only come from a reflex, and so can a `process.exit`.
 */
export function ownProcess(): void {
  ownsProcess = true;
}

/** Keeps a reflex's uncaught errors and its `process.exit` from ending the process, until it is retired. */
export function watchForStrays(reflex: Reflex, log: Logger): void {
  serverLog = log;
  watched.add(reflex);
  unguard ??= guardProcess();
  reflex.abort.signal.addEventListener('abort', () => {
    watched.delete(reflex);
    retired = [...retired.slice(1 - RETIRED_KEPT), { reflex, until: Date.now() + AFTERLIFE_MS }];
  });
}

/** Gives the process back as it was, once no server in it runs a reflex. */
export function stopWatchingIfIdle(): void {
  if (watched.size > 0) return;
  unguard?.();
  unguard = undefined;
  retired = [];
}

function culpritOf(error: unknown): Reflex | undefined {
  retired = retired.filter(({ until }) => until > Date.now());
  return [...watched, ...retired.map(({ reflex }) => reflex)].find(({ bundle }) => bundle.locate(error) !== undefined);
}

function reportUnclaimed(error: unknown): void {
  const suspects = watched.size > 0 ? [...watched] : retired.map(({ reflex }) => reflex);
  if (suspects.length === 1) return suspects[0]!.strayed(error);
  const fields = { reason: messageOf(error), suspects: suspects.map(({ name }) => name) };
  serverLog?.error(fields, 'a reflex left an error unhandled, and its stack does not say which');
}

function guardProcess(): () => void {
  const exit = Reflect.get(process, 'exit');
  const onUncaught = (error: unknown) => {
    const culprit = culpritOf(error);
    const stack = String((error as Error | undefined)?.stack);
    if (culprit !== undefined) culprit.strayed(error);
    else if (ownsProcess && (!stack.includes(OWN_CODE) || error instanceof ReflexError || error instanceof ExitCall))
      reportUnclaimed(error);
    else if (process.listenerCount('uncaughtException') === 1) {
      // Not a reflex's, and nobody else listens: the process ends as it would have without this listener.
      console.error(error);
      exit(1);
    }
  };
  // An unhandled rejection comes here too, unless the program listens for those itself.
  process.on('uncaughtException', onUncaught);
  const guardedExit = (code?: Parameters<typeof exit>[0]) => {
    const error = new ExitCall('it called process.exit(), which would stop the server');
    // Passed as a callback, it has no frame of the reflex above it.
    if (ownsProcess || culpritOf(error) !== undefined) throw error;
    return exit(code);
  };
  process.exit = guardedExit;
  syncBuiltinESMExports();
  return () => {
    process.off('uncaughtException', onUncaught);
    if (process.exit === guardedExit) process.exit = exit;
    syncBuiltinESMExports();
  };
}
