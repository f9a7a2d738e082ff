import type { IncomingMessage } from 'node:http';
import { unescape } from 'node:querystring';
import { isProof, PROOF_HEADER, proofOf } from '../../sdk/platform/proof.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import type { Socket, SocketEvents } from '../../sdk/transport/socket.js';
import type { PreAuthenticated } from '../operations/pre-authenticated.js';

/** A peer that shares a secret with this server: a worker of a pool, or another server of the cluster. */
export type TrustedPeer = PreAuthenticatedClient | LinkedServer;

interface PreAuthenticatedClient {
  readonly secret: string;
  /** Vouches for its connection. Asked once it has proved itself. */
  preAuth(): PreAuthenticated;
}

interface LinkedServer {
  readonly secret: string;
  /** Gets the socket once it has proved itself. */
  takeOver(socket: Socket): SocketEvents;
}

/** Finds a trusted peer by the identity that it claims. */
export type TrustedPeers = (identity: string) => TrustedPeer | undefined;

/** The server's half of the exchange of proofs with one caller. */
export class Challenge {
  readonly header: string;
  readonly #expected: string;

  /** Nothing if the request claims no identity, and `'unknown'` if it claims one that nobody has. */
  static of({ headers }: IncomingMessage, trustedPeers: TrustedPeers): Challenge | 'unknown' | undefined {
    if (headers[PROOF_HEADER] === undefined) return undefined;
    const [claimed = '', nonce = ''] = String(headers[PROOF_HEADER]).split(' ');
    const identity = unescape(claimed);
    const trustedPeer = trustedPeers(identity);
    return trustedPeer === undefined ? 'unknown' : new Challenge(trustedPeer, identity, nonce);
  }

  constructor(
    readonly trustedPeer: TrustedPeer,
    identity: string,
    theirs: string,
  ) {
    const claim = { identity, secret: trustedPeer.secret };
    const ours = randomSecret();
    this.header = `${PROOF_HEADER}: ${ours} ${proofOf(claim, 'server', [theirs, ours])}`;
    this.#expected = proofOf(claim, 'client', [theirs, ours]);
  }

  /** The connection's first frame is its proof. */
  isAnsweredBy(frame: Uint8Array): boolean {
    return isProof(frame, this.#expected);
  }
}
