import { refuseUndefined } from '../../sdk/options.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Published } from '../../sdk/protocol/rooms.js';
import type { Sent } from '../../sdk/protocol/types.js';
import type { Context } from './api.js';
import { createThread } from './create-thread.js';
import type { Host } from './host.js';
import type { Reflex } from './reflex.js';
import { checkLocalService } from './setup.js';
import { attributeTo } from './uncaught.js';

/** All that `setup` is given, but for its options. */
export function contextOf(reflex: Reflex, host: Host): Omit<Context<unknown>, 'options'> {
  const { broker, config, senders, source } = host;
  const { name, log, abort, stats } = reflex;
  const storage = host.storages.of(name, () => (reflex.isLive ? undefined : reflex.live));
  const traced = <T>(pending: Promise<T>) => (reflex.bundle.trusted ? pending : withCallSite(reflex, pending));
  const tracing =
    <Args extends unknown[], T>(call: (...args: Args) => Promise<T>) =>
    (...args: Args) =>
      traced(call(...args));
  return {
    log,
    state: stats.state,
    metrics: stats.metrics,
    signal: abort.signal,
    thread: (path, options) => createThread(reflex, path, options),
    isLeader: () => reflex.isLive && host.isLeader(),
    server: { name: config.name, role: config.role, configFolder: typeof source === 'string' ? source : process.cwd() },
    storage: {
      ...storage,
      set: (key, value) => traced(storage.set(key, value)),
      delete: (key) => traced(storage.delete(key)),
      watch(listener) {
        const stop = host.storages.watch(name, (key) => {
          try {
            listener(key);
          } catch (error) {
            reflex.reportUncaught(error);
          }
        });
        abort.signal.addEventListener('abort', stop);
      },
    },

    send: (...args) => traced(senders.send(reflex, 'send', ...args)) as Promise<Sent>,
    broadcast: (...args) => traced(senders.send(reflex, 'broadcast', ...args)) as Promise<Sent & { copies: number }>,
    request: (...args) => traced(senders.send(reflex, 'request', ...args)),
    submit: (...args) => traced(senders.send(reflex, 'submit', ...args)) as Promise<Sent>,
    status: (id) => traced(senders.status(reflex, id)),
    publish: (...args) => traced(senders.send(reflex, 'publish', ...args)) as Promise<Published>,
    services: tracing(async (profile = {}, { namespace = '' } = {}) =>
      broker.calls.services({ peer: { address: 'in-process', namespace }, signal: abort.signal }, { match: profile }),
    ),

    disconnect: tracing(async (profile, reason, { namespace = '' } = {}) => {
      // Later, since a hook may be running in the middle of a delivery to that very service.
      await reflex.live;
      return host.directory.disconnect(namespace, fieldsOf(profile), `${reason}`.slice(0, 2000));
    }),

    recheck: tracing(async (profile, { namespace = '' } = {}) => {
      await reflex.live;
      await host.directory.recheck(namespace, refuseUndefined(fieldsOf(profile)));
    }),

    granted: ({ from, event }, permission) => host.directory.granted(from.id, event, permission),

    declare: tracing(async (service) => {
      checkLocalService(service, broker.limits);
      await reflex.live;
      reflex.service = service;
      await host.services.update(host.generation.reflexes);
    }),
  };
}

/** A refusal is made far from the call. One that nobody handles is put down to its reflex, at the caller's line. */
function withCallSite<T>(reflex: Reflex, pending: Promise<T>): Promise<T> {
  const site = new Error();
  return pending.catch((error: unknown) => {
    if (!(error instanceof ReflexError)) throw attributeTo(reflex, error);
    const stack = site.stack?.replace('Error', () => String(error));
    throw attributeTo(reflex, Object.assign(ReflexError.from(error), { stack }));
  });
}
