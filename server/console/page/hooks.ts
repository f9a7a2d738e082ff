import { createContext } from 'preact';
import { useContext, useEffect, useState } from 'preact/hooks';
import type { Failure, Service } from '../../../sdk/index.js';

export const ClientContext = createContext<Service | undefined>(undefined);

export const useClient = (): Service => useContext(ClientContext)!;

/** After a refusal, since each one is a line in the server's log. */
const REFUSED_MS = 30_000;
const RETRY_MS = 2000;

export interface Polled<T> {
  value?: T;
  error?: Failure;
  /** The value is the answer to earlier inputs, so nothing should act on it. */
  isStale?: boolean;
}

/**
 * Asks again and again while the page can be seen, one call at a time, and at once when `inputs` change. `rest` gives
 * the pause after an answer that took so long. With `Infinity` it asks until it has one answer.
 */
export function usePoll<T>(
  ask: (client: Service) => Promise<T>,
  inputs: unknown[] = [],
  rest: (tookMs: number) => number = sparingly,
): Polled<T> {
  const client = useClient();
  const key = JSON.stringify(inputs);
  const [polled, setPolled] = useState<Polled<T> & { key?: string }>({});
  useEffect(() => {
    let timer: number | undefined;
    const ended = new AbortController();
    const poll = async () => {
      const startedAt = performance.now();
      const next = await ask(client).then(
        (value): Polled<T> => ({ value }),
        (error: Failure): Polled<T> => ({ error }),
      );
      if (ended.signal.aborted) return;
      // The shell tells of a lost connection, once for the whole page.
      if (client.state.is === 'open')
        setPolled((last) => ({ key, value: last.key === key ? last.value : undefined, ...next }));
      const retryMs = next.error?.code === 'FORBIDDEN' ? REFUSED_MS : RETRY_MS;
      const restMs = next.error === undefined ? rest(performance.now() - startedAt) : retryMs;
      if (restMs !== Infinity) timer = window.setTimeout(pollWhenSeen, restMs);
    };
    const pollWhenSeen = () => {
      if (!document.hidden) void poll();
      else document.addEventListener('visibilitychange', pollWhenSeen, { once: true, signal: ended.signal });
    };
    void poll();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [client, key]);
  return polled.key === key ? polled : { value: polled.value, isStale: true };
}

/** An open page keeps the server busy for a quarter of the time at most, with a search that takes up to five seconds. */
const sparingly = (tookMs: number) => Math.min(Math.max(3 * tookMs, 2000), 15_000);
export const everySecond = (): number => 1000;
export const once = (): number => Infinity;

/** The current value of something that tells of its changes by an event. */
export function useWatched<T>(target: EventTarget, event: string, read: () => T): T {
  const [value, setValue] = useState(read);
  useEffect(() => {
    const update = () => setValue(read());
    update();
    target.addEventListener(event, update);
    return () => target.removeEventListener(event, update);
  }, [target]);
  return value;
}
