import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Welcome } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { SequenceRanges } from '../core/model/sequence-ranges.js';
import type { Registry } from '../core/registry/registry.js';
import { connectionOf } from '../operations/connection.js';
import type { PreAuthenticated } from '../operations/pre-authenticated.js';
import type { Access } from '../reflex/chain/access.js';
import { COMMON } from './placement.js';
import { type ConnectionClaim, type TunnelRequest, SUPERSEDED, type TunnelWelcome } from './tunnel.js';

/** Who may come into one partition through a tunnel. The edges have checked all that they can know. */
export class TunnelGate {
  /** The latest of each client that has a tunnel. */
  readonly #claims = new Map<string, ConnectionClaim>();

  constructor(
    readonly registry: Registry,
    readonly access: Access,
  ) {}

  preAuthFor({ partition, peer, vouched, claim }: TunnelRequest): PreAuthenticated {
    const { registry } = this;
    let before: Declaration | undefined;
    return {
      credentials: peer,
      adapt: (declaration) => declaration,
      admit: async (caller, id, declaration, join) => {
        const joinIfLatest = (shared: boolean) => {
          if (supersedes(this.#claims.get(claim.client), claim))
            throw new ReflexError(SUPERSEDED, 'the client has connected again');
          this.#claims.set(claim.client, claim);
          before = registry.services.get(id)?.declaration;
          join(shared);
        };
        if (vouched || partition !== COMMON) joinIfLatest(false);
        else await this.access.admitName(registry, caller, id, declaration, joinIfLatest);
      },
      welcome: ({ lane }): Omit<TunnelWelcome, keyof Welcome> => ({
        taken: (lane.taken ??= new SequenceRanges([lane.received])).toRecord(),
        awaited: lane.awaited(),
        before: before && {
          name: before.name,
          events: Object.fromEntries(Object.keys(before.events ?? {}).map((event) => [event, true])),
        },
      }),
      onClose: () => this.#claims.get(claim.client) === claim && this.#claims.delete(claim.client),
    };
  }

  /** Closes those who share another user's name, if the reflexes no longer allow it. No edge can tell who does. */
  recheckGuests(): void {
    const { registry } = this;
    for (const service of registry.services.values()) {
      const { id, guest, declaration } = service;
      const connection = connectionOf(service);
      if (!guest || connection === undefined) continue;
      this.access
        .admitName(registry, connection.peer, id, declaration, () => {})
        .catch((error: unknown) => connection.close(toFailure(error)));
    }
  }
}

/** One process's own clock orders its connections. Only between processes do the edges' clocks have to. */
function supersedes(known: ConnectionClaim | undefined, claim: ConnectionClaim): boolean {
  if (known === undefined) return false;
  return known.process === claim.process && known.ageMs !== claim.ageMs
    ? known.ageMs > claim.ageMs
    : known.at > claim.at;
}
