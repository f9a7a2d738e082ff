import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { type ServerOptions, WebSocket, WebSocketServer } from 'ws';
import { SUBPROTOCOL } from '../../sdk/transport/socket.js';
import { ampleFrameBytes, maxFrameBytes } from '../config/limits.js';
import type { Connections } from '../operations/connections.js';
import { BinaryEncoding } from './binary.js';
import { Challenge, type TrustedPeers } from './trusted-peers.js';
import { JsonRpcEncoding } from './json-rpc.js';
import { peerOf } from './peer.js';
import { budgetsOf, CLOSE_TIMEOUT_MS, WebSocketChannel } from './websocket.js';

/** So that a server full of clients can still be reached by its workers and the rest of its cluster. */
const ROOM_FOR_TRUSTED_PEERS = 256;

/** `ws` closes by itself at a frame that is too large, and gives no reason. */
class ExplainingWebSocket extends WebSocket {
  override close(code?: number, reason?: string | Buffer): void {
    super.close(code, reason ?? (code === 1009 ? 'TOO_LARGE: the frame is over limits.frameBytes' : undefined));
  }
}

export function refuseUpgrade(socket: Duplex, status: number, reason: string): void {
  socket.on('error', () => socket.destroy());
  socket.end(`HTTP/1.1 ${status} ${reason}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`, () => socket.destroy());
}

function webSocketServer(frameBytes: number): WebSocketServer {
  // `ws` keeps it in 32 bits, and takes what wraps below zero for no limit.
  const maxPayload = Math.min(frameBytes, 2 ** 31 - 1);
  // The published types lack `closeTimeout`.
  const options: ServerOptions<typeof WebSocket> & { closeTimeout: number } = {
    WebSocket: ExplainingWebSocket,
    noServer: true,
    clientTracking: false,
    // Or a peer that says goodbye and keeps its socket open holds its mail for 30 s.
    closeTimeout: CLOSE_TIMEOUT_MS,
    perMessageDeflate: false,
    maxPayload,
    // The default of 16,384 would refuse the largest frame from a client that sends fragments of 1 KiB.
    maxFragments: Math.max(16_384, Math.ceil(maxPayload / 1000)),
    handleProtocols: (offered) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
  };
  return new WebSocketServer(options);
}

/** Returns the listener that turns an HTTP upgrade into a connection. */
export function acceptWebSockets(
  connections: Connections,
  trustedPeers: TrustedPeers,
): (request: IncomingMessage, socket: Duplex, head: Buffer) => void {
  const { limits } = connections.broker;
  const budgets = budgetsOf(connections.broker);
  const forClients = webSocketServer(maxFrameBytes(limits));
  // A link's frame may hold a whole forward, which is more than any client sent.
  const forLinks = webSocketServer(Math.max(maxFrameBytes(limits), ampleFrameBytes(limits)));
  const challenges = new WeakMap<IncomingMessage, Challenge>();
  for (const server of [forClients, forLinks])
    server.on(
      'headers',
      (headers, request) => challenges.has(request) && headers.push(challenges.get(request)!.header),
    );

  return (request, socket, head) => {
    const challenge = Challenge.of(request, trustedPeers);
    if (connections.broker.draining && challenge === undefined)
      return refuseUpgrade(socket, 503, 'The server is shutting down');
    if (connections.size >= limits.connections + (challenge === undefined ? 0 : ROOM_FOR_TRUSTED_PEERS))
      return refuseUpgrade(socket, 503, 'The server is at limits.connections');
    if (challenge === 'unknown') return refuseUpgrade(socket, 401, 'This server has no such worker, pool or cluster');
    if (challenge !== undefined) challenges.set(request, challenge);
    const server = challenge !== undefined && 'takeOver' in challenge.trustedPeer ? forLinks : forClients;
    server.handleUpgrade(request, socket, head, (webSocket) => {
      const channel = new WebSocketChannel(webSocket, socket as Socket, budgets);
      channel.encoding = new (webSocket.protocol === SUBPROTOCOL ? BinaryEncoding : JsonRpcEncoding)(
        connections,
        channel,
        peerOf(request),
      );
      channel.listen(challenge);
    });
  };
}
