import { now } from '../../sdk/base/time.js';
import { encode } from '../../sdk/protocol/encode.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { randomSecret } from '../../sdk/protocol/ids.js';
import { changeablePartOf, type Hello, type Params, type Result, type Welcome } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { digest } from '../base/digest.js';
import { merged } from '../base/merged.js';
import { weightOf } from '../core/model/registration-bytes.js';
import type { AccessControl } from './hooks.js';
import { withSchemasCompiled } from '../schema/events.js';
import type { Connection } from './connection.js';
import { isInternal } from './pre-authenticated.js';
import { checkNames } from './sizes.js';

const admissions = new WeakMap<Connection, Promise<void>>();

/** Counts the declaration in a call for as long as the call takes, which a slow reflex or schema can make long. */
function counted<Given, Answer>(
  declarationIn: (params: Given) => object | undefined,
  run: (connection: Connection, params: Given) => Promise<Answer>,
): typeof run {
  return (connection, params) => {
    const { registry, limits } = connection.broker;
    const release = registry.pendingBytes.reserve(weightOf(declarationIn(params) ?? {}), limits);
    return run(connection, params).finally(release);
  };
}

export const greet = counted(({ service }: Hello) => service, welcome);
export const redeclare = counted((traits: Params<'declare'>) => traits, changeDeclaration);

/** Authenticates a peer and gives it its service and its lane. `Connection` starts both once the welcome is out. */
async function welcome(connection: Connection, hello: Hello): Promise<Welcome> {
  const { broker, access, config } = connection.context;
  broker.checkReady(connection);
  const { secret = randomSecret(), process = { id: secret, ageMs: 0 }, service: claimed = {} } = hello;
  if (hello.roles?.includes(config.role) === false) throw notNeeded(`its role is ${config.role}`);
  if (hello.exceptStores?.includes(broker.storeId)) throw notNeeded('the client is connected to it already');
  connection.process = { id: process.id, startedAt: now() - process.ageMs };

  const { preAuth } = connection;
  const peer = await (preAuth === undefined
    ? access.authenticate({ ...connection.peer, token: hello.token ?? connection.peer.token })
    : Object.freeze({ ...connection.peer, ...preAuth.credentials }));
  const { namespace, user, reflex } = peer;
  const isKnown = access.authenticates || reflex !== undefined || preAuth?.credentials.user !== undefined;
  const declaration = adapted(connection, merged(claimed, { user: isKnown ? user : claimed.user }));
  const id = digest(
    broker.storeId,
    namespace,
    user,
    reflex,
    ...(declaration.key === undefined ? ['process', secret] : ['key', declaration.key]),
  );
  checkDeclarationSize(connection, declaration);
  if (hello.onlyWithMail && !(await broker.calls.hasMail({ peer, signal: connection.signal }, { ...declaration, id })))
    throw notNeeded('it holds no mail for this service');
  await admit(connection, peer, id, declaration, (shared) => {
    connection.assertOpen();
    connection.service = broker.join(connection, peer, id, declaration, shared);
  });
  connection.setPeer(peer);
  connection.durable = secret !== process.id;
  const origin = digest(namespace, user, reflex, secret);
  const resumable = hello.secret !== undefined;
  connection.mayReturn ??= resumable && !isInternal(connection);
  const resumed = await broker.open(connection, origin, { ...hello, secret, process, resumable });

  const { bodyBytes, headerBytes, sendWindow, sendWindowBytes } = broker.limits;
  return {
    server: { name: config.name, role: config.role, storeId: broker.storeId },
    id,
    user: peer.user,
    origin,
    ...resumed,
    heartbeatMs: config.heartbeatMs,
    expiresInMs: expiresInMs(connection),
    worker: preAuth?.worker,
    limits: { bodyBytes, headerBytes, sendWindow, sendWindowBytes },
  };
}

export async function renew(connection: Connection, { token }: Params<'renew'>): Promise<Result<'renew'>> {
  await connection.reauthenticate(token);
  await connection.joins?.recheck();
  return { expiresInMs: expiresInMs(connection) };
}

async function changeDeclaration(connection: Connection, traits: Params<'declare'>): Promise<null> {
  const { context, broker, peer, service } = connection;
  const declaration = adapted(connection, merged(service.declaration, changeablePartOf(traits)));
  checkDeclarationSize(connection, declaration);
  let stored: Promise<unknown> | undefined;
  await admit(connection, peer, service.id, declaration, () => {
    connection.assertOpen();
    stored = broker.redeclare(connection, declaration);
    context.observers.joined(service, peer);
  });
  await stored;
  return null;
}

function adapted({ preAuth }: Connection, declaration: Declaration): Declaration {
  return preAuth?.adapt(declaration) ?? declaration;
}

/** A connection's declarations go one at a time, so a quick one overtakes no slow one and a flood takes one share. */
function admit(
  connection: Connection,
  ...[peer, id, declaration, join]: Parameters<AccessControl['admitService']>
): Promise<void> {
  const { context, broker, preAuth } = connection;
  // A reflex's service has been compiled once already, when the reflex was loaded.
  const limits = peer.reflex === undefined ? broker.limits : { ...broker.limits, schemaCompileMs: Infinity };
  const enter = async () =>
    preAuth === undefined
      ? context.access.admitService(peer, id, declaration, join)
      : (preAuth.admit?.(peer, id, declaration, join) ?? join(false));
  const run = () => withSchemasCompiled(declaration.events, limits, () => connection.assertOpen(), enter);
  const admitted = admissions.get(connection)?.then(run, run) ?? run();
  admissions.set(connection, admitted);
  return admitted;
}

function checkDeclarationSize({ broker, preAuth, peer }: Connection, declaration: Declaration): void {
  const { name, type, key, events = {} } = declaration;
  if ((preAuth ?? peer.reflex) === undefined) checkNames([name, type, key, ...Object.keys(events)], broker.limits);
  // No deeper than a body, which leaves room for the records and listings that wrap it.
  const { length } = encode(declaration, 'service');
  if (length <= broker.limits.declarationBytes) return;
  throw new ReflexError(
    'TOO_LARGE',
    `a declaration of ${length} bytes is over limits.declarationBytes of ${broker.limits.declarationBytes}`,
  );
}

function expiresInMs({ peer }: Connection): number | undefined {
  return peer.expiresAt === undefined ? undefined : peer.expiresAt - Date.now();
}

function notNeeded(why: string): ReflexError {
  return new ReflexError('NOT_NEEDED', `this server was passed over: ${why}`, { retryable: true });
}
