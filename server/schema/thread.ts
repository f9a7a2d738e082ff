import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { Span } from '../../sdk/protocol/bytes.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import { cannotCheck, type Problem } from './checker.js';

/** By way of its folder, so that the path also holds from the bundled command. */
const PROGRAM = new URL('../schema/thread-main.js', import.meta.url);
const IDLE_MS = 60_000;

/** All that it takes to compile a schema again. */
export interface Source {
  text: string;
  assertFormats: boolean;
}

export interface Question extends Source {
  encoded: Uint8Array;
  label: string;
}

let thread: Worker | undefined;
let idleTimer: NodeJS.Timeout | undefined;
/** One check at a time, so that only one body is ever copied, and a thread that dies takes only that check with it. */
let lastCheck: Promise<Problem> = Promise.resolve(undefined);

/** Checks a value on the process's one thread for that, in order of asking. Never rejects. */
export function checkOnThread(source: Source, span: Span, label: string): Promise<Problem> {
  return (lastCheck = lastCheck.then(() => ask(source, span, label)));
}

async function ask(source: Source, span: Span, label: string): Promise<Problem> {
  clearTimeout(idleTimer);
  try {
    thread ??= start();
    // A copy, since a view would take its whole frame along.
    const encoded = new Uint8Array(span.toBytes());
    thread.postMessage({ ...source, encoded, label } satisfies Question, [encoded.buffer]);
    const answer = once(thread, 'message') as Promise<[Problem]>;
    // After `once`, since a new listener makes it keep the process alive.
    thread.unref();
    const [problem] = await answer;
    idleTimer = setTimeout(stop, IDLE_MS).unref();
    return problem;
  } catch (error) {
    stop();
    return cannotCheck(label, `the thread for costly checks failed: ${messageOf(error)}`);
  }
}

function start(): Worker {
  // The flags of a program that embeds the server, such as --input-type, may not suit this one.
  const started = new Worker(PROGRAM, { execArgv: [] });
  return started.on('error', () => thread === started && stop());
}

function stop(): void {
  void thread?.terminate();
  thread = undefined;
}
