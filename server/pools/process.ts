import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { within } from '../../sdk/base/time.js';
import { EXIT_GRACE_MS, WORKER_VARIABLE } from '../../sdk/platform/node-worker-input.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { WorkerBootstrap } from '../../sdk/protocol/pools.js';
import type { Logger } from '../base/log.js';
import { HAS_GROUPS, signalGroup } from './groups.js';
import type { Guardian } from './guardian.js';
import { relayOutput } from './output.js';
import type { PoolSpec } from './specs.js';

/** The server's environment holds its secrets, so a worker gets only what programs need to run. */
const INHERITED =
  /^(PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|TEMP|TMP|SSH_AUTH_SOCK|NODE_ENV|NODE_EXTRA_CA_CERTS|SYSTEMROOT|USERPROFILE)$/i;
const KILL_AFTER_MS = EXIT_GRACE_MS + 1000;
const LAST_OUTPUT_MS = 500;

/** A pool's command, running in a process group of its own, which a Ctrl-C at the server's terminal does not reach. */
export class WorkerProcess {
  /** Resolves to how it ended, once its children are killed and its output is logged. */
  readonly ended: Promise<string>;
  #child: ChildProcess | undefined;

  constructor(spec: PoolSpec, bootstrap: WorkerBootstrap, log: Logger, guardian: Guardian) {
    this.ended = this.#run(spec, bootstrap, log, guardian).catch(
      (error: unknown) => `it could not be run in ${spec.cwd}: ${messageOf(error)}. Check "command" and "cwd".`,
    );
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /**
   * Ends its input, which is how a worker is asked to exit wherever it runs: a signal would reach only `ssh`.
   * One that may not be reading gets SIGTERM too.
   */
  async stop(listens: boolean): Promise<void> {
    this.#child?.stdin?.end();
    if (!listens) this.#signal('SIGTERM');
    if (!(await within(KILL_AFTER_MS, this.ended))) this.#signal('SIGKILL');
    await within(KILL_AFTER_MS, this.ended);
  }

  #signal(signal: NodeJS.Signals): void {
    if (this.pid !== undefined) signalGroup(this.pid, signal);
  }

  async #run(spec: PoolSpec, bootstrap: WorkerBootstrap, log: Logger, guardian: Guardian): Promise<string> {
    const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED.test(name)));
    const env = { ...inherited, ...spec.env, [WORKER_VARIABLE]: '1' };
    const child = (this.#child = spawn(spec.command!, spec.args, { cwd: spec.cwd, env, detached: HAS_GROUPS }));
    if (child.pid === undefined) throw (await once(child, 'error'))[0];
    guardian.watch(child.pid);
    child.stdin.on('error', () => {}).write(`${JSON.stringify({ ...bootstrap, handlers: spec.handlers })}\n`);
    const secrets = [bootstrap.secret, spec.secret ?? []].flat();
    relayOutput(child.stdout, log, 'info', secrets);
    relayOutput(child.stderr, log, 'warn', secrets);

    const closed = new Promise((resolve) => child.on('close', resolve));
    const [code, signal] = (await once(child, 'exit')) as [number | null, string | null];
    this.#signal('SIGKILL');
    // The number may now be given to another process.
    this.#child = undefined;
    guardian.forget(child.pid);
    // A child that has left the group may hold the pipes open.
    await within(LAST_OUTPUT_MS, closed);
    for (const stream of child.stdio) stream?.destroy();
    return signal === null ? `it exited with code ${code}` : `it was killed by ${signal}`;
  }
}
