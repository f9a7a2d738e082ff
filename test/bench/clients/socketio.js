// The same patterns on Socket.IO, through programs/socketio-server.js.
import { io } from 'socket.io-client';
import { openMany } from '../session.js';

function connect(url, room) {
  const options = { transports: ['websocket'], perMessageDeflate: false, forceNew: true, reconnection: false };
  const socket = io(url, { ...options, auth: { room } });
  return new Promise((resolve, reject) => socket.once('connect', () => resolve(socket)).once('connect_error', reject));
}

/** A browser gives bytes as an ArrayBuffer. */
const viewed = (body) => (body instanceof ArrayBuffer ? new Uint8Array(body) : body);

export async function oneway({ url, workload, driver, bodies: { make, idOf } }) {
  await openMany(workload.receivers, async (stop) =>
    (await connect(url, 'receiver')).on('order', (body) => driver.arrived(idOf(viewed(body)), stop)),
  );
  return async () => {
    const sender = await connect(url);
    const event = workload.pattern === 'fanout' ? 'broadcast' : 'send';
    return (id) => sender.emit(event, 'receiver', make(id));
  };
}

export const fanout = oneway;

/** Callbacks, which spare the promise of `emitWithAck`. */
export async function rpc({ url, driver, bodies: { make, idOf } }) {
  (await connect(url, 'receiver')).on('order', (body, reply) => {
    driver.arrived(idOf(viewed(body)), 0);
    reply(body);
  });
  return async ({ answered }) => {
    const sender = await connect(url);
    const onReply = (body) => answered(idOf(viewed(body)));
    return (id) => sender.emit('request', 'receiver', make(id), onReply);
  };
}

export async function member({ url, number, receive }) {
  const socket = (await connect(url, `room-${number}`)).on('order', receive);
  return () => socket.connected;
}

export function crowd({ url, workload, bodies: { make } }) {
  return async () => {
    const sender = await connect(url);
    return (id) => sender.emit('broadcast', `room-${id % workload.crowd}`, make(id));
  };
}

export async function join({ url, room, receive }) {
  const socket = (await connect(url, room)).on('order', receive);
  return (body) => socket.emit('broadcast', room, body);
}
