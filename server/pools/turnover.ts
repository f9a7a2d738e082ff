import { now } from '../../sdk/base/time.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Crew } from './crew.js';
import { runningAt, waitingAt } from './demand.js';
import type { Lookout } from './lookout.js';
import type { Worker } from './worker.js';

/** How long a retiring worker goes on taking mail that is for it alone. */
const OWN_MAIL_MS = 10_000;

/** Retires and replaces workers so that no request fails. */
export class Turnover {
  #restarting: Promise<{ replaced: number }> | undefined;

  constructor(
    readonly crew: Crew,
    readonly lookout: Lookout,
  ) {}

  get isRestarting(): boolean {
    return this.#restarting !== undefined;
  }

  /** Follows a restart that is under way, whose workers may have read the code too early. */
  async restart(): Promise<{ replaced: number }> {
    if (!this.crew.plan.autoStart) {
      const problem = `the pool "${this.crew.plan.id}" has "autoStart" off. Restart its workers where they run.`;
      throw new ReflexError('INVALID_ARGUMENT', problem);
    }
    while (this.#restarting !== undefined) await this.#restarting.catch(() => {});
    return (this.#restarting = this.#replaceAll().finally(() => (this.#restarting = undefined)));
  }

  async retire(worker: Worker, reason: string): Promise<void> {
    this.crew.log.info({ worker: worker.id, reason }, 'a worker is retiring');
    const isOver = () => worker.state === 'stopping' || (!worker.connection && now() - lastSeenAt > worker.awayMs);
    const hasOwnMail = () =>
      waitingAt(worker.seen) > waitingAt(this.lookout.sighting.standIn) && now() - worker.since < OWN_MAIL_MS;
    let lastSeenAt = now();
    const until = (holds: () => boolean) =>
      this.lookout.until(() => {
        if (worker.seen !== undefined) lastSeenAt = now();
        return isOver() || (worker.seen !== undefined && holds());
      });
    await worker.retire();
    await until(() => !worker.seen!.sessions && !hasOwnMail());
    // A worker that reconnects is no longer draining.
    for (let drained; !this.lookout.stopped && !isOver() && (drained === undefined || drained !== worker.connection);) {
      drained = worker.connection;
      await worker.call('drain', {});
      await until(() => drained !== worker.connection || runningAt(worker.seen) === 0);
    }
    if (worker.state !== 'stopping') await worker.stop();
  }

  async #replaceAll(): Promise<{ replaced: number }> {
    const old = this.crew.started.filter((worker) => !worker.leaving);
    // With none running, one is started all the same: it tries the new code, and shows its events.
    if (old.length === 0) await this.#tryNewWorker(0);
    let replaced = 0;
    for (const worker of old) {
      if (worker.leaving) continue;
      await this.#tryNewWorker(replaced++);
      if (worker.leaving) continue;
      worker.replaced = true;
      void this.retire(worker, 'it is replaced');
      // Sessions may last for hours, and the restart does not wait for them.
      await this.lookout.until(() => !this.crew.has(worker) || worker.seen?.sessions !== undefined);
    }
    return { replaced };
  }

  async #tryNewWorker(replaced: number): Promise<void> {
    const worker = this.lookout.stopped ? undefined : this.crew.spawn();
    await this.lookout.until(() => worker!.leaving || worker!.settled);
    if (this.lookout.stopped) throw new ReflexError('CLOSED', 'the server is shutting down');
    if (!worker!.leaving) return this.crew.backoff.reset();
    const problem = `the new worker ${worker!.id} failed (${this.crew.backoff.last?.reason}), and the log has its output`;
    throw new ReflexError('INVALID_CONFIG', `${problem}. ${replaced} had been replaced. The others keep running.`);
  }
}
