// The same backlog in a JetStream stream, which does not sync.
import { AckPolicy, jetstream, jetstreamManager, StorageType } from '@nats-io/jetstream';
import { headers } from '@nats-io/nats-core';
import { temporaryFolder } from '../../support/processes.js';
import { connect } from '../clients/nats.js';
import { servers } from '../servers.js';
import { residentKiB } from '../usage.js';
import { bodyOf } from './site.js';

/** One send in so many is awaited, or filling would take as long as all the other cases. */
const BATCH = 5000;

export async function jetstreamBacklog(count) {
  const setup = { folder: temporaryFolder(), workload: { pattern: 'durable' } };
  let server = await servers.nats(setup);
  let connection = await connect(server.url);
  const { streams, consumers } = await jetstreamManager(connection);
  await streams.add({ name: 'archive', subjects: ['file'], storage: StorageType.File });
  await consumers.add('archive', { durable_name: 'worker', ack_policy: AckPolicy.Explicit });
  for (let id = 1; id <= count; id++) {
    const options = { headers: headers() };
    options.headers.set('order', String(id));
    const body = JSON.stringify(bodyOf(id));
    if (id % BATCH === 0 || id === count) await jetstream(connection).publish('file', body, options);
    else connection.publish('file', body, options);
  }
  const { messages } = (await streams.info('archive')).state;
  const residentMB = residentKiB(server.child.pid, 'RssAnon') / 1000;
  await connection.close();
  await server.kill();

  const killedAt = performance.now();
  server = await servers.nats(setup);
  connection = await connect(server.url);
  await (await jetstream(connection).consumers.get('archive', 'worker')).next();
  const restartSeconds = (performance.now() - killedAt) / 1000;
  await connection.close();
  await server.stop();
  return { messages, residentMB, restartSeconds };
}
