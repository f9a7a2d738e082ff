// Each way to reach a server, able to ask for any operation by name.
import { Client } from '../../dist/sdk/client.js';
import { Reader, Span } from '../../dist/sdk/protocol/bytes.js';
import { Kind, pack, unpack } from '../../dist/sdk/protocol/frames.js';
import { call as callHttp } from '../gateway/support.js';
import { openRpc } from '../wire/sockets.js';
import { tokenOf } from './policy-rig.js';

const SENDS = ['send', 'broadcast', 'request', 'submit', 'publish'];

/** The client inside the service that `connect` makes. */
async function clientOf(connect) {
  const original = Object.getOwnPropertyDescriptor(Client.prototype, 'open');
  const clients = [];
  Client.prototype.open = function () {
    clients.push(this);
    return original.value.call(this);
  };
  await connect().finally(() => Object.defineProperty(Client.prototype, 'open', original));
  return clients[0];
}

/** Makes one call, of under 128 bytes, as the first of a binary connection. */
function callFirst(dial, url, method, params) {
  return new Promise((resolve, reject) => {
    const call = pack([method, params]).toBytes();
    const socket = dial(url, {
      onOpen: () => socket.send(Uint8Array.of(0, Kind.Call, 1, call.length, ...call)),
      onFrame(frame) {
        const reader = new Reader(Span.of(frame));
        reader.uint();
        if (reader.at === reader.end) return;
        const [kind, , value] = [reader.byte(), reader.uint(), unpack(reader.span())];
        if (kind === Kind.Result) resolve(value);
        if (kind === Kind.Error) reject(value);
        socket.close();
      },
      onClose: (reason) => reject(new Error(reason)),
    });
  });
}

function throughSdk(connect) {
  return {
    async open(rig, user, service) {
      const client = await clientOf(() => connect(rig, { token: tokenOf(user), ...service }));
      const session = await client.session();
      return (method, params) =>
        SENDS.includes(method)
          ? client.outbox.send(method, params.to ?? params.room, params.event, {})
          : session.call(method, params);
    },
    async callWithoutLogin(rig, method, params) {
      const { connector } = await clientOf(() => connect(rig, { token: tokenOf('guest') }));
      return callFirst(connector.dial, rig.main.url, method, params);
    },
  };
}

const callsOf = (rpc) => (method, params) =>
  rpc.request(method, params).then(undefined, ({ data }) => Promise.reject(data));

/** What a server needs for HTTP to reach it. */
export const routes = SENDS.map((verb) => ({
  path: `/${verb}`,
  verb,
  [verb === 'publish' ? 'room' : 'service']: 'desk',
  event: 'job',
}));

async function overHttp(rig, headers, operation, { id }) {
  const path = { result: `/results/${id}`, status: `/results/${id}/status` }[operation];
  const { status, body } = await callHttp(rig.main, path ?? `/${operation}`, { method: path && 'GET', headers });
  return status < 300 ? body : Promise.reject(body.error);
}

/**
 * `open` logs in and resolves to a function that calls. Calls reject with a failure. A transport with `only` has no
 * other operations.
 */
export const transports = {
  'the binary encoding': throughSdk((rig, options) => rig.connect(options)),
  'in-process': throughSdk((rig, options) => rig.main.connect(options)),
  'JSON-RPC': {
    async open(rig, user, service) {
      const call = callsOf(await openRpc(rig));
      await call('hello', { token: tokenOf(user), service });
      return call;
    },
    callWithoutLogin: async (rig, method, params) => callsOf(await openRpc(rig))(method, params),
  },
  HTTP: {
    only: [...SENDS, 'status', 'result'],
    open: (rig, user) => (method, params) =>
      overHttp(rig, { authorization: `Bearer ${tokenOf(user)}` }, method, params),
    callWithoutLogin: (rig, method, params) => overHttp(rig, {}, method, params),
  },
};
