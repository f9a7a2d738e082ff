// The same patterns on NATS over WebSocket, each in the fastest way that its client documents.
import { AckPolicy, jetstream, jetstreamManager, RetentionPolicy, StorageType } from '@nats-io/jetstream';
import { wsconnect } from '@nats-io/nats-core';
import { WebSocket } from 'ws';
import { abandon } from '../driver.js';

const wsFactory = async (url) => ({ socket: new WebSocket(url, { perMessageDeflate: false }), encrypted: false });
const connect = (url) => wsconnect({ servers: url, wsFactory, noAsyncTraces: true, reconnect: false });

// Buffer.from is faster than the TextEncoder that the client would use on a string.
const json = { encode: (body) => Buffer.from(JSON.stringify(body)), decode: (message) => message.json() };
const raw = { encode: (body) => body, decode: (message) => message.data };

/** A callback, which is faster than the iterator. */
async function subscribe(connection, subject, receive) {
  connection.subscribe(subject, { callback: (error, message) => (error ? abandon(error) : receive(message)) });
  await connection.flush();
}

export async function oneway({ url, workload, driver, bodies: { make, idOf } }) {
  const { encode, decode } = workload.bytes ? raw : json;
  for (let stop = 0; stop < workload.receivers; stop++) {
    await subscribe(await connect(url), 'order', (message) => driver.arrived(idOf(decode(message)), stop));
  }
  const sender = await connect(url);
  return (id) => sender.publish('order', encode(make(id)));
}

export const fanout = oneway;

/** A fixed reply subject, which spares the timer, promise and token of each `request()`. */
export async function rpc({ url, driver, bodies: { make, idOf } }) {
  await subscribe(await connect(url), 'order', (message) => {
    const body = json.decode(message);
    driver.arrived(idOf(body), 0);
    message.respond(json.encode(body));
  });
  const sender = await connect(url);
  await subscribe(sender, 'reply', (message) => driver.arrived(idOf(json.decode(message)), 1));
  const options = { reply: 'reply' };
  return (id) => sender.publish('order', json.encode(make(id)), options);
}

export async function durable({ url, driver, bodies: { make, idOf } }) {
  const receiver = await connect(url);
  const { streams, consumers } = await jetstreamManager(receiver);
  // The default retention deletes nothing on an acknowledgement, so it does less work than a work queue.
  const retention = RetentionPolicy.Limits;
  await streams.add({ name: 'orders', subjects: ['order'], storage: StorageType.File, retention });
  await consumers.add('orders', { durable_name: 'receiver', ack_policy: AckPolicy.Explicit, max_ack_pending: -1 });
  const consumer = await jetstream(receiver).consumers.get('orders', 'receiver');
  await consumer.consume({
    max_messages: 1000,
    callback(message) {
      driver.arrived(idOf(json.decode(message)), 0);
      message.ack();
    },
  });
  const sender = jetstream(await connect(url));
  return (id) => sender.publish('order', json.encode(make(id))).then(driver.confirmed);
}

export async function idle({ url, name }) {
  const connection = await connect(url);
  await subscribe(connection, `${name}.order`, () => {});
  return () => !connection.isClosed();
}
