import { failure } from '../../sdk/protocol/errors.js';
import type { Dial } from '../../sdk/transport/socket.js';
import type { Connections } from '../operations/connections.js';
import type { PreAuthenticated } from '../operations/pre-authenticated.js';
import { BinaryEncoding } from './binary.js';
import type { Channel } from './channel.js';

/** What an in-process client has for a URL. Nothing is dialled. */
export const IN_PROCESS = [{ url: 'ws://in-process' }];

export const SERVER_CLOSED = failure('CLOSED', 'the server that this service ran in has been closed');

/** Hands frames across in memory, so that a client in this process takes the same path as any other. */
export function dialInProcess(connections: Connections, reflex?: string, preAuth?: PreAuthenticated): Dial {
  return (_url, events) => {
    if (connections.broker.stopped) {
      setImmediate(() => events.onClose('the server has been closed'));
      return { send: () => true, close() {} };
    }
    const channel: Channel = {
      // An immediate, so that two busy ends cannot keep the sockets waiting.
      send(frame) {
        const copy = Buffer.from(frame);
        setImmediate(() => events.onFrame(copy));
        return true;
      },
      unsent: 0,
      ping() {},
      welcomed() {},
      heard: () => true,
      close: (reason) => setImmediate(() => events.onClose(reason.message)),
    };
    const encoding = new BinaryEncoding(connections, channel, {
      address: 'in-process',
      headers: {},
      namespace: '',
      reflex,
    });
    encoding.connection.preAuth = preAuth;
    queueMicrotask(() => events.onOpen());
    return {
      send(frame) {
        const copy = Buffer.from(frame);
        queueMicrotask(() => void encoding.receive(copy));
        return true;
      },
      close: () =>
        queueMicrotask(() => encoding.connection.close(failure('DISCONNECTED', 'the client closed its end'))),
    };
  };
}
