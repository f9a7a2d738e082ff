import { createContext } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { everySecond, useClient, usePoll } from './hooks.js';

/** Far less than the heartbeats after which the client gives a connection up. */
const PATIENCE_MS = 2000;

export const IsLiveContext = createContext(true);

export type Liveness = { is: 'live' } | { is: 'not answering' | 'reconnecting'; since: number };

export function useLiveness(): Liveness {
  const client = useClient();
  const [silentSince, setSilentSince] = useState<number | undefined>(undefined);
  const [lostAt, setLostAt] = useState<number | undefined>(undefined);
  useEffect(
    () => client.on('state', ({ is }) => setLostAt((at) => (is === 'open' ? undefined : (at ?? Date.now())))),
    [client],
  );
  const ping = async () => {
    const askedAt = Date.now();
    const timer = setTimeout(() => setSilentSince((since) => since ?? askedAt), PATIENCE_MS);
    await client.admin('whoami', {}).finally(() => {
      clearTimeout(timer);
      if (client.state.is === 'open') setSilentSince(undefined);
    });
  };
  usePoll(ping, [lostAt === undefined], everySecond);

  if (lostAt !== undefined) return { is: 'reconnecting', since: Math.min(lostAt, silentSince ?? lostAt) };
  return silentSince === undefined ? { is: 'live' } : { is: 'not answering', since: silentSince };
}
