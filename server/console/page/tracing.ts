import { useEffect, useRef, useState } from 'preact/hooks';
import type { Failure, TracePage, TraceParams, TraceStep } from '../../../sdk/index.js';
import { useClient } from './hooks.js';

const MAX_MESSAGES = 50;
export const MAX_STEPS = 100;
/** A message keeps its place at least this long, or on a busy server none could be read or seen to end. */
const MIN_SHOWN_MS = 20_000;
const ON_ARRIVAL = new Set(['authorize', 'onMessage']);
const WAIT_MS = 5000;
/** Between calls, so that a busy server is not asked, nor the page drawn, without a break. */
const REST_MS = 200;
const RETRY_MS = 1000;
/** The server ends a trace that is not asked for so long, as can happen in a hidden tab. */
const IDLE_MS = 10_000;

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

export interface Traced {
  /** The steps of each message, by its id, oldest first. */
  messages: ReadonlyMap<string, readonly TraceStep[]>;
  missed: number;
  running: boolean;
  /** The latest time in which it did not run. */
  gap?: { from: number; to: number };
  error?: Failure;
}

/** A trace that ends when its view is left. `start` resolves once the server is watching. */
export function useTrace(): Traced & { start(this: void, params: TraceParams): Promise<void>; stop(this: void): void } {
  const client = useClient();
  const [traced, setTraced] = useState<Traced>({ messages: new Map(), missed: 0, running: false });
  const current = useRef<TraceParams | undefined>(undefined);

  const stop = () => {
    const cursor = current.current?.cursor;
    current.current = undefined;
    // If this fails, the trace ends by itself.
    if (cursor !== undefined) client.admin('trace', { cursor, stop: true }).catch(() => {});
    setTraced((last) => ({ ...last, running: false, error: undefined }));
  };
  useEffect(() => stop, []);

  /** A call with the cursor of a trace that has ended starts it anew, so asking on is all that resuming takes. */
  const follow = async (params: TraceParams) => {
    let heardAt = Date.now();
    let brokenAt: number | undefined;
    const stopListening = client.on('state', () => (brokenAt ??= Date.now()));
    while (current.current === params) {
      if (Date.now() - heardAt > IDLE_MS) brokenAt ??= heardAt;
      const from = brokenAt;
      try {
        const page = await client.admin('trace', { ...params, timeoutMs: from === undefined ? WAIT_MS : 0 });
        if (current.current !== params) break;
        heardAt = Date.now();
        const gap = from === undefined ? {} : { gap: { from, to: heardAt } };
        if (from !== undefined) brokenAt = undefined;
        setTraced((last) => ({ ...withPage(last, page), ...gap, error: undefined }));
        await sleep(REST_MS);
      } catch (error) {
        if (current.current !== params) break;
        brokenAt ??= heardAt;
        // The shell tells of a lost connection, and the next call waits for a new one.
        if (client.state.is === 'connecting') continue;
        const running = (error as Failure).code !== 'FORBIDDEN' && client.state.is === 'open';
        setTraced((last) => ({ ...last, running, error: error as Failure }));
        if (!running) break;
        await sleep(RETRY_MS);
      }
    }
    stopListening();
  };

  const start = async (given: TraceParams) => {
    stop();
    const params: TraceParams = (current.current = { ...given });
    params.cursor = (await client.admin('trace', given)).cursor;
    setTraced({ messages: new Map(), missed: 0, running: true });
    void follow(params);
  };
  return { ...traced, start, stop };
}

function withPage(traced: Traced, { steps, missed }: TracePage): Traced {
  const messages = new Map(traced.messages);
  for (const step of steps) {
    const earlier = messages.get(step.id) ?? [];
    if (earlier.length === 0 && messages.size === MAX_MESSAGES) {
      const oldest = messages.values().next().value![0]!;
      // The end of a message whose start was left out is not worth a place.
      const begins =
        step.is === 'accepted' || step.is === 'refused' || (step.is === 'reflex' && ON_ARRIVAL.has(step.hook));
      if (!begins || step.at - oldest.at < MIN_SHOWN_MS) {
        missed++;
        continue;
      }
      messages.delete(oldest.id);
    }
    if (earlier.length < MAX_STEPS)
      messages.set(
        step.id,
        [...earlier, step].sort((a, b) => a.at - b.at),
      );
  }
  return { ...traced, messages, missed: traced.missed + missed };
}
