import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import { failure, ReflexError } from '../../sdk/protocol/errors.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import { changeablePartOf, type Hello, type Params, type Result, type Welcome } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { digest } from '../base/digest.js';
import { merged } from '../base/merged.js';
import type { Address } from '../core/model/address.js';
import { weightOf } from '../core/model/registration-bytes.js';
import { KEYED_RECONNECT_MS } from '../core/model/service.js';
import type { Partition } from '../core/partition.js';
import { successorPolicy } from '../core/settlement/orphans.js';
import type { Access } from '../reflex/chain/access.js';
import { withSchemasCompiled } from '../schema/events.js';
import type { Connection } from './connection.js';
import { checkNames } from './sizes.js';

/** A secret that outlives its process belongs to a durable outbox, which may come back much later. */
const DURABLE_RETENTION_MS = 7 * 24 * 3_600_000;

const admissions = new WeakMap<Connection, Promise<void>>();

/** Counts the declaration in a call for as long as the call takes, which a slow reflex or schema can make long. */
function counted<Given, Answer>(
  declarationIn: (params: Given) => object | undefined,
  run: (connection: Connection, params: Given) => Promise<Answer>,
): typeof run {
  return (connection, params) => {
    const { registry, limits } = connection.core;
    const release = registry.pendingBytes.reserve(weightOf(declarationIn(params) ?? {}), limits);
    return run(connection, params).finally(release);
  };
}

export const greet = counted(({ service }: Hello) => service, welcome);
export const redeclare = counted((traits: Params<'declare'>) => traits, changeDeclaration);

/** Authenticates a peer and gives it its service and its lane. `Connection` starts both once the welcome is out. */
async function welcome(connection: Connection, hello: Hello): Promise<Welcome> {
  const { core, access, config } = connection.context;
  const { secret = randomSecret(), process = { id: secret, ageMs: 0 }, service: claimed = {} } = hello;
  if (hello.roles?.includes(config.role) === false) throw notNeeded(`its role is ${config.role}`);
  if (hello.exceptStores?.includes(core.storeId)) throw notNeeded('the client is connected to it already');
  connection.process = { id: process.id, startedAt: now() - process.ageMs };

  const { sponsor } = connection;
  const peer = await (sponsor === undefined
    ? access.authenticate({ ...connection.peer, token: hello.token ?? connection.peer.token })
    : Object.freeze({ ...connection.peer, ...sponsor.credentials }));
  const { namespace, user, reflex } = peer;
  const isKnown = access.authenticates || reflex !== undefined || sponsor?.credentials.user !== undefined;
  const declaration = adapted(connection, merged(claimed, { user: isKnown ? user : claimed.user }));
  const id = digest(
    core.storeId,
    namespace,
    user,
    reflex,
    ...(declaration.key === undefined ? ['process', secret] : ['key', declaration.key]),
  );
  checkDeclarationSize(connection, declaration);
  if (hello.onlyWithMail && !hasMailFor(core, namespace, { ...declaration, id }))
    throw notNeeded('it holds no mail for this service');
  await admit(connection, peer, id, declaration, (shared) => {
    connection.assertOpen();
    connection.service = core.presence.join(id, namespace, user, declaration, connection);
    core.presence.setGuest(connection.service, shared);
  });
  connection.setPeer(peer);

  // So that the registration survives a crash from here on. A full disk must not keep out those who would empty it.
  if (connection.service.consumers.length > 0) await core.committer.flush();
  connection.assertOpen();
  const lane = core.lanes.get(digest(namespace, user, reflex, secret), namespace, user);
  lane.attachment?.close(failure('DISCONNECTED', 'the client has connected again'));
  const retentionMs =
    secret === process.id ? Math.max(KEYED_RECONNECT_MS, connection.service.reconnectTimeoutMs) : DURABLE_RETENTION_MS;
  connection.lane = core.lanes.claim(lane, hello.secret === undefined ? 0 : retentionMs);
  connection.lane.peer = peer;
  connection.durable = secret !== process.id;

  const { bodyBytes, headerBytes, sendWindow, sendWindowBytes } = core.limits;
  return {
    server: { name: config.name, role: config.role, storeId: core.storeId },
    id,
    user: peer.user,
    origin: lane.origin,
    received: lane.received,
    memory: lane.memory,
    heartbeatMs: config.heartbeatMs,
    expiresInMs: expiresInMs(connection),
    worker: sponsor?.worker,
    limits: { bodyBytes, headerBytes, sendWindow, sendWindowBytes },
  };
}

export async function renew(connection: Connection, { token }: Params<'renew'>): Promise<Result<'renew'>> {
  await connection.reauthenticate(token);
  return { expiresInMs: expiresInMs(connection) };
}

async function changeDeclaration(connection: Connection, traits: Params<'declare'>): Promise<null> {
  const { context, core, peer, service } = connection;
  const declaration = adapted(connection, merged(service.declaration, changeablePartOf(traits)));
  checkDeclarationSize(connection, declaration);
  await admit(connection, peer, service.id, declaration, () => {
    connection.assertOpen();
    core.presence.redeclare(service, declaration);
    context.observers.joined(service, peer);
  });
  await core.committer.flush();
  return null;
}

/** With `ifQuietMs` it leaves only if no mail is here for it, and keeps no registration that could attract more. */
export async function leave(
  connection: Connection,
  { disconnect, ifQuietMs }: Params<'leave'>,
): Promise<Result<'leave'>> {
  const { core, service, lane } = connection;
  if (ifQuietMs === undefined) {
    connection.depart(() => core.presence.depart(service, true, disconnect));
    if (!connection.durable) core.lanes.forget(lane);
  } else {
    const identity = { id: service.id, key: service.declaration.key };
    const waiting = service.consumers.some(({ addresses }) =>
      [...addresses].some((address) => holdsMail(address, identity)),
    );
    if (waiting || now() - service.lastMailAt < ifQuietMs) return { left: false };
    connection.depart(() => core.presence.remove(service, successorPolicy(service)));
  }
  if (core.leases.replyChecks.has(service)) await core.leases.replyChecks.get(service);
  await core.committer.flush();
  return { left: true };
}

function adapted({ sponsor }: Connection, declaration: Declaration): Declaration {
  return sponsor?.adapt(declaration) ?? declaration;
}

/** A connection's declarations go one at a time, so a quick one overtakes no slow one and a flood takes one share. */
function admit(
  connection: Connection,
  ...[peer, id, declaration, join]: Parameters<Access['admitService']>
): Promise<void> {
  const { context, core, sponsor } = connection;
  // A reflex's service has been compiled once already, when the reflex was loaded.
  const limits = peer.reflex === undefined ? core.limits : { ...core.limits, schemaCompileMs: Infinity };
  const enter = async () =>
    sponsor === undefined
      ? context.access.admitService(peer, id, declaration, join)
      : (sponsor.admit?.(peer, id, declaration, join) ?? join(false));
  const run = () => withSchemasCompiled(declaration.events, limits, () => connection.assertOpen(), enter);
  const admitted = admissions.get(connection)?.then(run, run) ?? run();
  admissions.set(connection, admitted);
  return admitted;
}

export function hasMailFor(core: Partition, namespace: string, identity: Declaration & { id: string }): boolean {
  if (core.registry.services.has(identity.id)) return true;
  const addresses = Object.keys(identity.events ?? {}).flatMap((event) =>
    core.addresses.matching(namespace, identity, event),
  );
  return addresses.some((address) => holdsMail(address, identity));
}

/** A seed stays after its copy is taken. Without a key, who took it is forgotten on leaving, so it counts for ever. */
function holdsMail({ open, seeds }: Address, { id, key }: { id: string; key?: string }): boolean {
  if (open > (seeds?.size ?? 0)) return true;
  return [...(seeds ?? [])].some(({ message }) => key === undefined || !message.details?.takenBy?.has(id));
}

function checkDeclarationSize({ core, sponsor, peer }: Connection, declaration: Declaration): void {
  const { name, type, key, events = {} } = declaration;
  if ((sponsor ?? peer.reflex) === undefined) checkNames([name, type, key, ...Object.keys(events)], core.limits);
  // No deeper than a body, which leaves room for the records and listings that wrap it.
  const { length } = encode(declaration, 'service');
  if (length <= core.limits.declarationBytes) return;
  throw new ReflexError(
    'TOO_LARGE',
    `a declaration of ${length} bytes is over limits.declarationBytes of ${core.limits.declarationBytes}`,
  );
}

function expiresInMs({ peer }: Connection): number | undefined {
  return peer.expiresAt === undefined ? undefined : peer.expiresAt - Date.now();
}

export function notNeeded(why: string): ReflexError {
  return new ReflexError('NOT_NEEDED', `this server was passed over: ${why}`, { retryable: true });
}
