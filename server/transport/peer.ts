import type { IncomingMessage } from 'node:http';
import { BlockList, isIP, isIPv6 } from 'node:net';
import { networkOf } from '../config/web.js';
import type { Peer } from '../operations/peer.js';

const forwardedFor = new WeakMap<IncomingMessage, string>();

/** The reverse proxies whose word is taken for a client's address. */
export class Proxies {
  readonly #trusted = new BlockList();

  constructor(readonly networks: readonly string[] = []) {
    for (const network of networks) this.#trusted.addSubnet(...networkOf(network)!);
  }

  /** Tells `peerOf` whose request this is. Each proxy appends an address, and a client may have made up the rest. */
  trace(request: IncomingMessage): void {
    const header = this.networks.length > 0 ? request.headers['x-forwarded-for'] : undefined;
    if (typeof header !== 'string') return;
    let address = request.socket.remoteAddress ?? '';
    for (const entry of header.split(',').reverse()) {
      const hop = entry.trim().replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2');
      if (!isIP(hop) || !this.#trusted.check(address, isIPv6(address) ? 'ipv6' : 'ipv4')) break;
      address = hop;
    }
    forwardedFor.set(request, address);
  }
}

/** Whoever made an HTTP request or upgrade, before any reflex has said who that is. */
export function peerOf(request: IncomingMessage): Peer {
  const { headers, socket } = request;
  const token = headers.authorization && /^Bearer +(.+)$/i.exec(headers.authorization)?.[1];
  return { address: forwardedFor.get(request) ?? socket.remoteAddress ?? '', headers, token, namespace: '' };
}
