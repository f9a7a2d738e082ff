import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Connections } from '../operations/connections.js';
import type { TrustedPeers } from './trusted-peers.js';

/**
 * Answers an HTTP request that is its own, and returns whether it was. `path` is without the query or any prefix.
 * `prefix` is what the caller must put before a path of this server.
 */
export type HttpHandler = (request: IncomingMessage, response: ServerResponse, path: string, prefix: string) => boolean;

/** What stands behind the server's port. */
export interface PortServices {
  connections: Connections;
  trustedPeers: TrustedPeers;
  /** Tried in order. */
  handlers: HttpHandler[];
}
