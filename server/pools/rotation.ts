import { now } from '../../sdk/base/time.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Supervisor } from './supervisor.js';
import { runningAt, waitingAt } from './demand.js';
import type { LoadMonitor } from './load-monitor.js';
import type { Worker } from './worker.js';

/** How long a retiring worker goes on taking mail that is for it alone. */
const OWN_MAIL_MS = 10_000;

/** Retires and replaces workers so that no request fails. */
export class WorkerRotation {
  #restarting: Promise<{ replaced: number }> | undefined;

  constructor(
    readonly supervisor: Supervisor,
    readonly monitor: LoadMonitor,
  ) {}

  get isRestarting(): boolean {
    return this.#restarting !== undefined;
  }

  /** Follows a restart that is under way, whose workers may have read the code too early. */
  async restart(): Promise<{ replaced: number }> {
    if (!this.supervisor.spec.autoStart) {
      const problem = `the pool "${this.supervisor.spec.id}" has "autoStart" off. Restart its workers where they run.`;
      throw new ReflexError('INVALID_ARGUMENT', problem);
    }
    while (this.#restarting !== undefined) await this.#restarting.catch(() => {});
    return (this.#restarting = this.#replaceAll().finally(() => (this.#restarting = undefined)));
  }

  async retire(worker: Worker, reason: string): Promise<void> {
    this.supervisor.log.info({ worker: worker.id, reason }, 'a worker is retiring');
    const isOver = () => worker.state === 'stopping' || (!worker.connection && now() - lastSeenAt > worker.awayMs);
    const hasOwnMail = () =>
      waitingAt(worker.seen) > waitingAt(this.monitor.snapshot.standbyInfo) && now() - worker.since < OWN_MAIL_MS;
    let lastSeenAt = now();
    const until = (holds: () => boolean) =>
      this.monitor.until(() => {
        if (worker.seen !== undefined) lastSeenAt = now();
        return isOver() || (worker.seen !== undefined && holds());
      });
    await worker.retire();
    await until(() => !worker.seen!.sessions && !hasOwnMail());
    // A worker that reconnects is no longer draining.
    for (let drained; !this.monitor.stopped && !isOver() && (drained === undefined || drained !== worker.connection);) {
      drained = worker.connection;
      await worker.call('drain', {});
      await until(() => drained !== worker.connection || runningAt(worker.seen) === 0);
    }
    if (worker.state !== 'stopping') await worker.stop();
  }

  async #replaceAll(): Promise<{ replaced: number }> {
    const old = this.supervisor.started.filter((worker) => !worker.leaving);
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
      await this.monitor.until(() => !this.supervisor.has(worker) || worker.seen?.sessions !== undefined);
    }
    return { replaced };
  }

  async #tryNewWorker(replaced: number): Promise<void> {
    const worker = this.monitor.stopped ? undefined : this.supervisor.spawn();
    await this.monitor.until(() => worker!.leaving || worker!.settled);
    if (this.monitor.stopped) throw new ReflexError('CLOSED', 'the server is shutting down');
    if (!worker!.leaving) return this.supervisor.backoff.reset();
    const problem = `the new worker ${worker!.id} failed (${this.supervisor.backoff.last?.reason}), and the log has its output`;
    throw new ReflexError('INVALID_CONFIG', `${problem}. ${replaced} had been replaced. The others keep running.`);
  }
}
