import { ReflexError } from '../../sdk/protocol/errors.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import type { Hello, Welcome } from '../../sdk/protocol/operations.js';
import type { Connection } from '../operations/connection.js';
import { greet, notNeeded } from '../operations/greeting.js';
import type { Cluster } from './cluster.js';
import { isOwnPart } from './edge.js';
import { Relay } from './relay.js';

/** Greets as a lone server does, and then carries the connection on to its partitions. */
export async function greetAtEdge(
  cluster: Cluster,
  connection: Connection,
  { onlyWithMail, ...asked }: Hello,
): Promise<Welcome> {
  const { membership } = cluster;
  if (!membership.isLeased() && !isOwnPart(connection))
    throw new ReflexError('STORE_FAILED', `this server has no lease in its cluster: ${membership.problem}`);
  const secret = asked.secret ?? randomSecret();
  const hello = { ...asked, secret, process: asked.process ?? { id: secret, ageMs: 0 } };
  const welcome = await greet(connection, hello);
  connection.assertOpen();
  const relay = new Relay(cluster, connection, hello, asked.secret !== undefined);
  if (onlyWithMail) await requireMail(cluster, relay);
  await relay.open();
  // Where the server numbers the sends, there are no resends to let through.
  const { lane, link } = connection;
  if (link.awaitOutcome !== undefined) lane.received = lane.decided = lane.confirmed = relay.passages.known;
  return { ...welcome, memory: cluster.memory, resend: true };
}

/** A client whose own server is outside the cluster stays only if something waits for it here. */
async function requireMail(cluster: Cluster, { connection, peer }: Relay): Promise<void> {
  const { id, declaration } = connection.service;
  const homes = cluster.placement.homesOf(declaration);
  const answers = await Promise.all(
    homes.map((partition) => cluster.call(partition, peer, 'hasMail', { ...declaration, id })),
  );
  if (!answers.includes(true)) throw notNeeded('it holds no mail for this service');
}
