import { existsSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../protocol/errors.js';
import { type Environment, freeDiskBytes } from './environment.js';
import { Damage, verifyInSteps } from './verify.js';

const SLICE_MS = 5;

/**
 * Verifies a store's file: the start of it before it is opened, and the rest while it is in use. A crash leaves LMDB's
 * file whole, so only a failing disk or a bad copy gives the rest anything to find.
 *
 * A marker file stands until the check has passed. So if it finds damage, or LMDB meets that first and kills the
 * process, the next start checks everything before it opens the file, and refuses it.
 */
export class FileCheck {
  /** What was found after the store had been opened. */
  damage: Damage | undefined;
  readonly #marker: string;
  readonly #steps: Generator<number, void>;
  #isOver = false;
  #release = (): void => {};

  constructor(readonly path: string) {
    this.#marker = `${path}-unchecked`;
    this.#steps = verifyInSteps(path);
  }

  /** Throws `Damage`. It stops after about so many reads, if the rest can wait. */
  begin(maxReads: number): void {
    // No page is reused while the rest is checked, so the file grows meanwhile.
    const canWait = !existsSync(this.#marker) && freeDiskBytes(dirname(this.path)) > statSync(this.path).size;
    for (let step; !(step = this.#steps.next()).done;)
      if (canWait && step.value >= maxReads) return writeFileSync(this.#marker, '', { mode: 0o600 });
    this.end();
  }

  /** Comes before the first commit. Takes at most half of the event loop's time, and never rejects. */
  async finish(environment: Environment): Promise<void> {
    if (this.#isOver) return;
    try {
      const reader = environment.useReadTransaction();
      this.#release = () => reader.done();
      while (!this.#isOver) {
        await sleep(SLICE_MS, undefined, { ref: false });
        const until = performance.now() + SLICE_MS;
        while (!this.#isOver && performance.now() < until) if (this.#steps.next().done) this.end();
      }
    } catch (error) {
      this.damage = error instanceof Damage ? error : new Damage(`it cannot be checked: ${messageOf(error)}`);
      this.abandon();
    }
  }

  /** For a check that has passed, or whose store is closed in good order. */
  end(): void {
    if (this.#isOver) return;
    this.abandon();
    rmSync(this.#marker, { force: true });
  }

  /** Leaves the marker. */
  abandon(): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#steps.return();
    this.#release();
  }
}
