import { syncBuiltinESMExports } from 'node:module';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Logger } from '../base/log.js';
import type { Reflex } from './reflex.js';

const OWN_CODE = new URL('../../', import.meta.url).href;
const SERVER_CODE = new URL('../', import.meta.url).href;
/** A line of a stack whose place is in a file, and so not in Node itself. */
const FILE_FRAME = /^\s+at (?!.*\bnode:).*:\d+:\d+\)?$/m;

/** Versions that have been retired stay for a while: what they started may still fail. */
const RETIRED_KEPT_MS = 60_000;
const RETIRED_KEPT = 8;

class ExitCall extends Error {}

const watched = new Set<Reflex>();
let retired: { reflex: Reflex; until: number }[] = [];
const attributed = new WeakMap<object, Reflex>();
let unguard: (() => void) | undefined;
let serverLog: Logger | undefined;
let ownsProcess = false;

/**
 * For a process that runs nothing but the server. There only a reflex calls `process.exit`, and an uncaught error whose
 * stack names nobody, such as that of a `fetch` nobody awaited, may be a reflex's too.
 */
export function ownProcess(): void {
  ownsProcess = true;
}

/** Keeps a reflex's uncaught errors and its `process.exit` from ending the process, until it is retired. */
export function catchUncaught(reflex: Reflex, log: Logger): void {
  serverLog = log;
  watched.add(reflex);
  unguard ??= guardProcess();
  reflex.abort.signal.addEventListener('abort', () => {
    attributeTo(reflex, reflex.abort.signal.reason);
    watched.delete(reflex);
    retired = [...retired.slice(1 - RETIRED_KEPT), { reflex, until: Date.now() + RETIRED_KEPT_MS }];
  });
}

/** Says that an error which the server made is this reflex's to handle, whatever its stack says. */
export function attributeTo(reflex: Reflex, error: unknown): unknown {
  if (error instanceof Error) attributed.set(error, reflex);
  return error;
}

/** Gives the process back as it was, once no server in it runs a reflex. */
export function stopWatchingIfIdle(): void {
  if (watched.size > 0) return;
  unguard?.();
  unguard = undefined;
  retired = [];
}

function recentReflexes(): Reflex[] {
  retired = retired.filter(({ until }) => until > Date.now());
  return [...watched, ...retired.map(({ reflex }) => reflex)];
}

function culpritOf(error: unknown): Reflex | undefined {
  // Node's `AbortError` has its signal's reason as its cause.
  const handed = attributed.get(error as object) ?? attributed.get((error as Error | undefined)?.cause as object);
  return handed ?? recentReflexes().find(({ bundle }) => bundle.locate(error) !== undefined);
}

/** The reflexes that could have caused an error whose stack names none. With no suspect, it is the server's own. */
function suspectsOf(error: unknown, origin: NodeJS.UncaughtExceptionOrigin): Reflex[] {
  const stack = String((error as Error | undefined)?.stack);
  const couldCause = ({ bundle: { uses } }: Reflex) => {
    if (!(error instanceof Error) || error instanceof ExitCall) return true;
    // A reflex may use the SDK, whose refusals are no faults of the server.
    if (error instanceof ReflexError) return !stack.includes(SERVER_CODE);
    if (stack.includes(OWN_CODE)) return false;
    if (FILE_FRAME.test(stack)) return uses.packages;
    // A global such as `fetch` rejects, but it takes a module to make a socket or a stream that throws.
    return origin === 'unhandledRejection' || uses.builtins || uses.packages;
  };
  const suspects = recentReflexes().filter(couldCause);
  const running = suspects.filter((reflex) => watched.has(reflex));
  return running.length > 0 ? running : suspects;
}

function reportUnclaimed(error: unknown, suspects: Reflex[]): void {
  if (suspects.length === 1) return suspects[0]!.reportUncaught(error);
  const fields = { reason: messageOf(error), suspects: suspects.map(({ name }) => name) };
  serverLog?.error(fields, 'a reflex left an error unhandled, and its stack does not say which');
}

function guardProcess(): () => void {
  const exit = Reflect.get(process, 'exit');
  const onUncaught = (error: unknown, origin: NodeJS.UncaughtExceptionOrigin) => {
    const culprit = culpritOf(error);
    const suspects = ownsProcess ? suspectsOf(error, origin) : [];
    if (culprit !== undefined) culprit.reportUncaught(error);
    else if (suspects.length > 0) reportUnclaimed(error, suspects);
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
