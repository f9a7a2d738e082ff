// The same patterns on NATS over WebSocket, each in the fastest way that its client documents.
import { AckPolicy, jetstream, jetstreamManager, RetentionPolicy, StorageType } from '@nats-io/jetstream';
import { wsconnect } from '@nats-io/nats-core';
import { WebSocket } from 'ws';
import { abandon } from '../driver.js';
import { openMany } from '../session.js';

const inNode = 'process' in globalThis;
const overWs = async (url) => ({ socket: new WebSocket(url, { perMessageDeflate: false }), encrypted: false });
const wsFactory = inNode ? overWs : undefined;
export const connect = (url) => wsconnect({ servers: url, wsFactory, noAsyncTraces: true, reconnect: false });

// Buffer.from is faster than the TextEncoder that the client would use on a string.
const encodeJson = inNode ? (body) => Buffer.from(JSON.stringify(body)) : (body) => JSON.stringify(body);
const json = { encode: encodeJson, decode: (message) => message.json() };
const raw = { encode: (body) => body, decode: (message) => message.data };
const codecOf = ({ body }) => (body === 'blocks' ? raw : json);

/** A callback, which is faster than the iterator. */
async function subscribe(connection, subject, receive, queue) {
  connection.subscribe(subject, { queue, callback: (error, message) => (error ? abandon(error) : receive(message)) });
  await connection.flush();
}

export async function oneway({ url, workload, driver, bodies: { make, idOf } }) {
  const { encode, decode } = codecOf(workload);
  await openMany(workload.receivers, async (stop) =>
    subscribe(await connect(url), 'order', (message) => driver.arrived(idOf(decode(message)), stop)),
  );
  return async () => {
    const sender = await connect(url);
    return (id) => sender.publish('order', encode(make(id)));
  };
}

export const fanout = oneway;

/** A fixed reply subject, which spares the timer, promise and token of each `request()`. */
export async function rpc({ url, workload, driver, bodies: { make, idOf } }) {
  const { encode, decode } = codecOf(workload);
  const echo = (message) => {
    const body = decode(message);
    driver.arrived(idOf(body), 0);
    message.respond(encode(body));
  };
  const queue = workload.workers && 'workers';
  await openMany(workload.workers ?? 1, async () => subscribe(await connect(url), 'order', echo, queue));
  return async ({ number, answered }) => {
    const sender = await connect(url);
    const options = { reply: `reply${number}` };
    await subscribe(sender, options.reply, (message) => answered(idOf(decode(message))));
    return (id) => sender.publish('order', encode(make(id)), options);
  };
}

export async function durable({ url, workload, driver, bodies: { make, idOf } }) {
  const { encode, decode } = codecOf(workload);
  const { streams, consumers } = await jetstreamManager(await connect(url));
  // The default retention deletes nothing on an acknowledgement, so it does less work than a work queue.
  const retention = RetentionPolicy.Limits;
  await streams.add({ name: 'orders', subjects: ['order'], storage: StorageType.File, retention });
  await consumers.add('orders', { durable_name: 'receiver', ack_policy: AckPolicy.Explicit, max_ack_pending: -1 });
  await openMany(workload.workers ?? 1, async () => {
    const consumer = await jetstream(await connect(url)).consumers.get('orders', 'receiver');
    await consumer.consume({
      max_messages: 1000,
      callback(message) {
        driver.arrived(idOf(decode(message)), 0);
        message.ack();
      },
    });
  });
  return async ({ confirmed }) => {
    const sender = jetstream(await connect(url));
    return (id) => sender.publish('order', encode(make(id))).then(confirmed);
  };
}

export async function member({ url, number, receive }) {
  const connection = await connect(url);
  await subscribe(connection, `member-${number}.order`, (message) => receive(json.decode(message)));
  return () => !connection.isClosed();
}

export function crowd({ url, workload, bodies: { make } }) {
  return async () => {
    const sender = await connect(url);
    return (id) => sender.publish(`member-${id % workload.crowd}.order`, json.encode(make(id)));
  };
}

export async function join({ url, room, receive }) {
  const connection = await connect(url);
  await subscribe(connection, room, (message) => receive(json.decode(message)));
  return (body) => connection.publish(room, json.encode(body));
}
