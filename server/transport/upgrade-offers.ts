import type { IncomingMessage, Server } from 'node:http';
import type { Duplex } from 'node:stream';

type OnUpgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

/** Our `upgrade` listeners, each with the test of whether a request is at a path that is its alone. */
const owners = new WeakMap<object, (request: IncomingMessage) => boolean>();
const prepared = new WeakSet<Server>();
const offered = Symbol('offered');

/**
 * Listens for WebSockets, and returns how to stop. A request that offers any other upgrade, as Java's clients offer
 * HTTP/2, stays an ordinary one, unless a listener of the app may want it.
 */
export function listenForWebSockets(
  server: Server,
  owns: (request: IncomingMessage) => boolean,
  onUpgrade: OnUpgrade,
): () => void {
  if (!prepared.has(server)) screenOffers(server);
  prepared.add(server);
  owners.set(onUpgrade, owns);
  server.on('upgrade', onUpgrade);
  return () => server.off('upgrade', onUpgrade);
}

/**
 * Once a server has an `upgrade` listener, Node 20 gives it every offer, and has no setting against that. It goes by
 * `request.upgrade`, so the server gets a class of requests that decides this for itself.
 */
function screenOffers(server: Server): void {
  // Where Node keeps the option `IncomingMessage`, which it is too late to pass to an app's server.
  const option = Object.getOwnPropertySymbols(server).find(({ description }) => description === 'IncomingMessage')!;
  class Request extends (Reflect.get(server, option) as typeof IncomingMessage) {
    declare [offered]: boolean;

    get upgrade(): boolean {
      return this[offered] && isWanted(server, this);
    }

    set upgrade(value: boolean) {
      this[offered] = value;
    }
  }
  Reflect.set(server, option, Request);
}

function isWanted(server: Server, request: IncomingMessage): boolean {
  if (request.method === 'CONNECT' || request.headers.upgrade?.toLowerCase() === 'websocket') return true;
  const listeners = server.listeners('upgrade');
  return listeners.some((one) => !owners.has(one)) && !listeners.some((one) => owners.get(one)?.(request));
}
