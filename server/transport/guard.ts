import type { IncomingMessage } from 'node:http';
import { BlockList, isIP } from 'node:net';
import type { ServerConfig } from '../config/types.js';

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

/** Takes an address or a host name, with or without IPv6 brackets. */
export function isLoopback(host: string): boolean {
  const address = host.replace(/^\[|\]$/g, '');
  const family = isIP(address);
  return family === 0 ? address === 'localhost' : loopback.check(address, family === 6 ? 'ipv6' : 'ipv4');
}

/** Why a request must be refused, if a web page that the operator has not listed may have made it. */
export function refusalOf({ headers }: IncomingMessage, config: ServerConfig, exposed: boolean): string | undefined {
  const isLocal = (hostname: string) => !exposed && isLoopback(hostname);
  // DNS rebinding needs a name, so a bare address is safe.
  const host = URL.parse(`http://${headers.host ?? ''}`)?.hostname;
  if (host === undefined || !(config.hosts.includes(host) || isLocal(host) || isIP(host.replace(/^\[|\]$/g, '')))) {
    return 'This Host name is not listed in "hosts" of server.json';
  }
  const { origin } = headers;
  if (origin === undefined || config.origins.includes(origin)) return undefined;
  const page = URL.parse(origin);
  if (page !== null && /^https?:$/.test(page.protocol) && isLocal(page.hostname)) return undefined;
  return 'This origin is not listed in "origins" of server.json';
}
