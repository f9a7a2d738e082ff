import { ReflexError } from '../../../sdk/protocol/errors.js';
import { merged } from '../../base/merged.js';
import type { Peer } from '../api.js';
import { type Generation, passThrough } from './generation.js';
import { checkCredentials, rejectionIn } from './verdicts.js';

export interface Exposure {
  /** Whether other machines can reach the server. */
  readonly exposed: boolean;
  readonly allowAnonymous: boolean;
}

/** Runs the `onConnect` chain, and gives the peer as the reflexes know it. Rejects if it may not connect. */
export async function authenticate(
  { token, headers, address, reflex }: Peer,
  generation: Generation,
  { exposed, allowAnonymous }: Exposure,
): Promise<Peer> {
  let peer: Peer = Object.freeze({ token, headers: Object.freeze(headers), address, namespace: '', reflex });
  if (reflex !== undefined) return Object.freeze({ ...peer, user: `reflex:${reflex}` });
  const take = (result: unknown) => {
    const refusal = rejectionIn(result, 'UNAUTHENTICATED');
    const given = refusal === undefined ? Object.entries(checkCredentials(result)) : [];
    peer = Object.freeze(merged(peer, Object.fromEntries(given.filter(([, value]) => value !== undefined))));
    return refusal;
  };
  const refusal = await generation.run(
    passThrough('onConnect', generation.with.onConnect, ({ hooks }) => hooks.onConnect!(peer), take, peer),
  );
  if (refusal !== undefined) throw ReflexError.from(refusal);
  if (/^(reflex|pool):/.test(peer.user ?? ''))
    throw unauthenticated('user names that start with "reflex:" or "pool:" are reserved');
  if ((peer.expiresAt ?? Infinity) <= Date.now()) throw unauthenticated('the credentials have expired');
  if (peer.user !== undefined || address === 'in-process' || !exposed || allowAnonymous) return peer;
  throw unauthenticated('no reflex has said who this is, and the server does not set allowAnonymous');
}

function unauthenticated(why: string): ReflexError {
  return new ReflexError('UNAUTHENTICATED', why);
}
