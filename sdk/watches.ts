import { callListener } from './base/emitter.js';
import type { Notices } from './protocol/operations.js';
import type { Profile } from './protocol/profile.js';
import type { ServiceChange } from './protocol/types.js';
import type { Session } from './session.js';

/** A client's watches. They follow its primary session, and each move starts with a new snapshot. */
export class Watches {
  readonly #watches = new Map<number, { match: Profile; listener: (change: ServiceChange) => void }>();
  #session: Session | undefined;
  #last = 0;

  get size(): number {
    return this.#watches.size;
  }

  async add(session: Session, match: Profile, listener: (change: ServiceChange) => void): Promise<() => void> {
    const watch = ++this.#last;
    const stop = () => {
      if (this.#watches.delete(watch)) this.#session?.tell('unwatch', { watch });
    };
    this.#watches.set(watch, { match, listener });
    await session.call('watch', { watch, match }).catch((error: unknown) => {
      stop();
      throw error;
    });
    return stop;
  }

  moveTo(session: Session, onError: (error: unknown) => void): void {
    for (const [watch, { match }] of this.#watches) {
      this.#session?.tell('unwatch', { watch });
      session.call('watch', { watch, match }).catch((error: unknown) => session.ended === undefined && onError(error));
    }
    this.#session = session;
  }

  notice(session: Session, { watch, change }: Notices['services']): void {
    const listener = this.#watches.get(watch)?.listener;
    if (listener !== undefined && session === this.#session) callListener(listener, change);
  }
}
