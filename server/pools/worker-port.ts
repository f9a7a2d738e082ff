import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { PROOF_HEADER } from '../../sdk/platform/proof.js';
import type { Connections } from '../operations/connections.js';
import type { TrustedPeers } from '../transport/trusted-peers.js';
import { acceptWebSockets, refuseUpgrade } from '../transport/upgrade.js';

export interface WorkerPort {
  url: string;
  close(): void;
}

/**
 * A loopback port that only workers can use. It serves where the server's own will not: there is none, or it has a
 * certificate, which seldom names 127.0.0.1.
 */
export async function openWorkerPort(connections: Connections, trustedPeers: TrustedPeers): Promise<WorkerPort> {
  const accept = acceptWebSockets(connections, trustedPeers);
  const http = createServer((_request, response) => response.writeHead(404, { connection: 'close' }).end());
  http.on('upgrade', (request, socket, head) => {
    if (request.headers[PROOF_HEADER] === undefined) refuseUpgrade(socket, 401, 'This port is for workers of pools');
    else accept(request, socket, head);
  });
  await once(http.listen(0, '127.0.0.1'), 'listening');
  http.on('error', () => {});
  return {
    url: `ws://127.0.0.1:${(http.address() as AddressInfo).port}`,
    close: () => http.close().closeAllConnections(),
  };
}
