// The patterns as a program without the SDK does them, in JSON-RPC.
import { EventEmitter, once } from 'node:events';
import { WebSocket } from 'ws';
import { abandon } from '../driver.js';

const BATCH_BYTES = 32 * 1024;

const same = (body) => body;
const codecs = {
  json: { encode: same, decode: same },
  bytes: {
    encode: ({ buffer, byteOffset, length }) => ({
      $bytes: Buffer.from(buffer, byteOffset, length).toString('base64'),
    }),
    decode: ({ $bytes }) => Buffer.from($bytes, 'base64'),
  },
};
const codecOf = ({ body }) => codecs[body === 'blocks' ? 'bytes' : 'json'];

/** Returns a function that sends what needs no answer, in batches as the manual advises. */
function batcher(socket) {
  let texts = [];
  let bytes = 0;
  const flush = () => {
    if (texts.length > 0) socket.send(texts.length === 1 ? texts[0] : `[${texts.join(',')}]`);
    [texts, bytes] = [[], 0];
  };
  return (text) => {
    if (texts.push(text) === 1) process.nextTick(flush);
    if ((bytes += text.length) > BATCH_BYTES) flush();
  };
}

/** Resolves to a function that makes a call. `onMessage` gives the result of each pushed message. */
async function connect(url, { service, onMessage, onResult }) {
  const socket = new WebSocket(url, { perMessageDeflate: false }).on('close', () => abandon('a connection closed'));
  const tell = batcher(socket);
  const call = (id, method, params) => {
    const text = JSON.stringify({ jsonrpc: '2.0', id, method, params });
    if (id === undefined) tell(text);
    else socket.send(text);
  };
  await once(socket, 'open');
  socket.on('message', (frame) => {
    const { id, method, params, result, error } = JSON.parse(frame);
    if (error) abandon(error.message);
    else if (method === 'message') tell(JSON.stringify({ jsonrpc: '2.0', id, result: onMessage(params.body) }));
    else if (method === 'publication') onMessage(params.body);
    else if (typeof id === 'number') onResult(result);
  });
  call('hello', 'hello', { service });
  await once(socket, 'message');
  return call;
}

async function pattern({ url, workload, driver, bodies: { schema, make, idOf } }) {
  const { encode, decode } = codecOf(workload);
  const isRequest = workload.pattern === 'rpc';
  await connect(url, {
    service: { name: 'receiver', events: { order: { schema, concurrency: workload.concurrency } } },
    onMessage(body) {
      driver.arrived(idOf(decode(body)), 0);
      return isRequest ? body : null;
    },
  });
  return async ({ answered, confirmed }) => {
    const onResult = { durable: confirmed, rpc: (reply) => answered(idOf(decode(reply))) };
    const call = await connect(url, { onResult: onResult[workload.pattern] });
    const method = isRequest ? 'request' : 'send';
    // A one-way send is a notification, since the peers' senders wait for no answer either.
    const isOneway = workload.pattern === 'oneway';
    const delivery = isOneway ? 'transient' : undefined;
    return (id) =>
      call(isOneway ? undefined : id, method, { to: 'receiver', event: 'order', delivery, body: encode(make(id)) });
  };
}

export async function join({ url, workload, room, receive }) {
  const joined = new EventEmitter();
  const call = await connect(url, { onMessage: receive, onResult: () => joined.emit('joined') });
  call(0, 'join', { join: 1, room });
  await once(joined, 'joined');
  const delivery = workload.stored ? undefined : 'transient';
  return (body) => call(undefined, 'publish', { room, event: 'order', delivery, body });
}

export { pattern as durable, pattern as oneway, pattern as rpc };
