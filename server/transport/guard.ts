import type { IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import { isLoopback } from '../base/loopback.js';
import type { ServerConfig } from '../config/types.js';

/** Why a request must be refused, if a web page that the operator has not listed may have made it. */
export function refusalOf(request: IncomingMessage, config: ServerConfig, exposed: boolean): string | undefined {
  const { headers } = request;
  const isLocal = (hostname: string) => !exposed && isLoopback(hostname);
  // DNS rebinding needs a name, so a bare address is safe.
  const name = URL.parse(`http://${headers.host ?? ''}`)?.hostname;
  const isAddress = isIP(name?.replace(/^\[|\]$/g, '') ?? '') !== 0;
  if (name === undefined || !(isAddress || config.hosts.includes(name) || isLocal(name))) {
    return 'This Host name is not listed in "hosts" of server.json';
  }
  const { origin } = headers;
  if (origin === undefined || config.origins.includes(origin)) return undefined;
  const page = URL.parse(origin);
  if (page !== null && /^https?:$/.test(page.protocol) && isLocal(page.hostname)) return undefined;
  if (page !== null && isOwnPage(page, request, config)) return undefined;
  return 'This origin is not listed in "origins" of server.json';
}

/** Whether it came from the Host that has just been accepted, as the console does. */
function isOwnPage({ protocol, host }: URL, request: IncomingMessage, { trustProxy, basePath }: ServerConfig): boolean {
  if (host !== request.headers.host) return false;
  // Anybody on the way can forge a plain page, so one must not reach a server that may be behind TLS.
  const isPlain = !('encrypted' in request.socket || trustProxy?.length || basePath || isProxied(request));
  return protocol === 'https:' || (protocol === 'http:' && isPlain);
}

const PROXY_HEADERS = ['forwarded', 'via', 'x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto', 'x-real-ip'];

export const UNDECLARED_PROXY =
  'This seems to have come through a proxy, which opens the server to other machines. List it in "trustProxy" of server.json';

/** HTTP/1.0 is the only sign that nginx gives by default. */
export function isProxied({ headers, httpVersionMinor }: IncomingMessage): boolean {
  return httpVersionMinor === 0 || PROXY_HEADERS.some((name) => headers[name] !== undefined);
}
