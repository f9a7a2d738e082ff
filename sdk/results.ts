import { onAbort } from './base/abort.js';
import { callListener } from './base/emitter.js';
import { now } from './base/time.js';
import type { Client } from './client.js';
import { checkListener, checkSignal } from './options.js';
import { ReflexError } from './protocol/errors.js';
import type { JobResult } from './protocol/types.js';

export interface ResultOptions {
  /** Default: for as long as it takes. The job goes on when the wait is given up. */
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Gets the latest value that the job's handler has given to `progress()`, and those that follow. */
  onProgress?: (value: unknown) => void;
}

/** The server is asked for this long at a time, so that a wait that is given up ends there too. */
const SLICE_MS = 30_000;

export function awaitResult(client: Client, id: string, options: ResultOptions): Promise<unknown> {
  const { signal } = options;
  return new Promise((resolve, reject) => {
    const abort = () => reject(new ReflexError('ABORTED', 'the signal was aborted', { outcome: 'unknown' }));
    if (signal !== undefined) checkSignal(signal);
    const stopListening = signal && onAbort(signal, abort);
    void awaitEnd(client, id, options)
      .then(({ error, reply }) => (error ? reject(ReflexError.from(error)) : resolve(reply)), reject)
      .finally(stopListening);
  });
}

/** Asks through reconnects. It looks at `signal` only between two calls. */
export async function awaitEnd(
  client: Client,
  id: string,
  { timeoutMs = Infinity, signal, onProgress }: ResultOptions,
  stepKey?: string,
): Promise<JobResult> {
  if (onProgress !== undefined) checkListener('"onProgress"', onProgress);
  const deadline = now() + timeoutMs;
  const left = () => Math.max(0, Math.min(deadline - now(), SLICE_MS));
  let seen = onProgress && 0;
  do {
    if (client.state.is === 'connecting')
      await client.conditions.within(left(), () => client.state.is !== 'connecting');
    if (client.state.is === 'connecting') continue;
    const session = await client.session();
    const result = await session.call('result', { id, timeoutMs: left(), seen, stepKey }).catch((error: unknown) => {
      if (session.ended === undefined) throw error;
    });
    seen = result?.seen ?? seen;
    for (const value of result?.updates ?? []) if (!signal?.aborted) callListener(onProgress!, value);
    if (result?.expiresAt !== undefined) return result;
  } while (now() < deadline && !signal?.aborted);
  throw new ReflexError('TIMEOUT', `job ${id} did not end within ${timeoutMs} ms, and goes on`, { outcome: 'unknown' });
}
