import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Context } from './api.js';

type Given = Omit<Context<unknown>, 'options'>;

/** The id of what a shadow believes it has sent. */
const id = 'shadow';

const nothing = async () => {};
const unanswered = async () => {
  throw new ReflexError('FORBIDDEN', 'a shadow sends nothing, so it can get no reply');
};

/**
 * The context of a shadow: what reads is real, and what would act does nothing. Every key is spelt out, with no spread,
 * so that the compiler asks which of the two a new one is.
 */
export function inertContext(real: Given): Given {
  return {
    log: real.log,
    state: real.state,
    metrics: real.metrics,
    server: real.server,
    signal: real.signal,
    isLeader: real.isLeader,
    thread: real.thread,
    services: real.services,
    status: real.status,
    storage: {
      get: (key) => real.storage.get(key),
      keys: () => real.storage.keys(),
      watch: (listener) => real.storage.watch(listener),
      set: nothing,
      delete: nothing,
    },

    send: async () => ({ id }),
    broadcast: async () => ({ id, copies: 0 }),
    submit: async () => ({ id }),
    publish: async () => ({ id }),
    recheck: nothing,
    request: unanswered,
    disconnect: async () => 0,
    declare: nothing,
    granted: async () => false,
  };
}
