import type { Socket } from 'node:net';
import { randomSecret } from '../protocol/ids.js';
import { type Dial, SUBPROTOCOL } from '../transport/socket.js';
import { sendFrame } from './node-frames.js';
import { WebSocket } from './node-ws.js';
import { type Claim, isProof, PROOF_HEADER, proofOf } from './proof.js';

/** With a claim, nothing is sent to a server that does not know its secret, and the first frame is this end's proof. */
export function dialer(claim?: Claim): Dial {
  return (url, events) => {
    const nonce = claim && randomSecret();
    const headers = claim && { [PROOF_HEADER]: `${encodeURIComponent(claim.identity)} ${nonce}` };
    let stream: Socket | undefined;
    const options = {
      headers,
      perMessageDeflate: false,
      // The server bounds what it accepts, and so what it passes on.
      maxPayload: 0,
    };
    const socket = new WebSocket(url, SUBPROTOCOL, options);
    let reason = 'the connection closed';
    let bytesRead = 0;
    let proof: string | undefined;
    const refuse = (why: string) => {
      events.onClose(why);
      socket.terminate();
    };
    socket.on('upgrade', (response) => {
      stream = response.socket;
      if (claim === undefined) return;
      const [theirs = '', given = ''] = String(response.headers[PROOF_HEADER]).split(' ');
      if (isProof(given, proofOf(claim, 'server', [nonce!, theirs])))
        proof = proofOf(claim, 'client', [nonce!, theirs]);
      else refuse('the server does not have the same secret');
    });
    socket.on('open', () => {
      if (proof !== undefined) socket.send(proof);
      events.onOpen();
    });
    socket.on('message', (data: Buffer) => events.onFrame(data));
    socket.on('error', (error: NodeJS.ErrnoException) => (reason = explain(error) ?? reason));
    socket.on('unexpected-response', (_request, response) =>
      refuse(`HTTP ${response.statusCode} ${response.statusMessage}`),
    );
    socket.on('close', () => events.onClose(reason));
    return {
      send: (frame) => sendFrame(socket, frame),
      heard() {
        const before = bytesRead;
        return (bytesRead = stream?.bytesRead ?? 0) !== before;
      },
      close: () => socket.terminate(),
    };
  };
}

function explain({ message, code }: NodeJS.ErrnoException): string | undefined {
  // OpenSSL's words for an answer in plain text.
  if (/wrong version number|packet length too long/.test(message)) return 'it does not speak TLS, so try ws://';
  return message || code;
}
