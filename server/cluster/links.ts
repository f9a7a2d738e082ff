import { dialer } from '../../sdk/platform/node-dial.js';
import type { Socket } from '../../sdk/transport/socket.js';
import type { Logger } from '../base/log.js';
import type { Census, LivingMember } from '../store/postgres/index.js';
import type { TrustedPeers } from '../transport/trusted-peers.js';
import { type LinkHandler, type RemoteServer, ServerLink } from './link.js';
import { selfLink } from './self-link.js';

const IDENTITY = 'cluster';

/** This server's links: one to each server that it has needed, and those that others have made to it. */
export class Links {
  readonly #self: RemoteServer;
  readonly #outgoing = new Map<string, ServerLink>();
  readonly #incoming = new Set<ServerLink>();
  /** Why each link was last lost, so that a lasting fault is logged once. */
  readonly #problems = new Map<string, string>();

  constructor(
    readonly handler: LinkHandler,
    readonly secret: string,
    readonly log: Logger,
  ) {
    this.#self = selfLink(handler);
  }

  readonly trustedPeers: TrustedPeers = (identity) => {
    if (identity !== IDENTITY) return undefined;
    const takeOver = (socket: Socket) => {
      const link = Object.assign(new ServerLink(this.handler), { socket });
      link.onOpen();
      this.#incoming.add(link);
      return link;
    };
    return { secret: this.secret, takeOver };
  };

  /** A link that has broken is made anew at the next tick, not before. */
  to({ id, url }: LivingMember, selfId: string | undefined): RemoteServer {
    if (id === selfId) return this.#self;
    if (!this.#outgoing.has(id)) {
      const link = new ServerLink(this.handler);
      link.socket = dialer({ identity: IDENTITY, secret: this.secret })(url, link);
      this.#outgoing.set(id, link);
    }
    return this.#outgoing.get(id)!;
  }

  tick({ members }: Census, patience: number): void {
    for (const link of this.#incoming) {
      if (link.ended === undefined) link.tick(patience);
      else this.#incoming.delete(link);
    }
    for (const [id, link] of this.#outgoing) {
      const member = members.find((one) => one.id === id);
      if (member === undefined) link.onClose('it has left the cluster');
      if (link.ended === undefined) link.tick(patience);
      else this.#drop(id, link.ended, member);
    }
    for (const id of this.#problems.keys()) if (!members.some((one) => one.id === id)) this.#problems.delete(id);
  }

  close(reason: string): void {
    for (const link of [...this.#incoming, ...this.#outgoing.values()]) link.onClose(reason);
  }

  #drop(id: string, reason: string, member: LivingMember | undefined): void {
    this.#outgoing.delete(id);
    if (member === undefined || this.#problems.get(id) === reason) return;
    this.#problems.set(id, reason);
    this.log.warn({ server: member.name, url: member.url, reason }, 'another server of the cluster cannot be reached');
  }
}
