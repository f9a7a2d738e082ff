/** Thrown out of a check that has used its steps. Made once, since it is no fault and needs no stack. */
export const EXHAUSTED = new Error('the steps of an untimed check are used up');

/**
 * Counts the most that a check could have cost, so that only the few that may be long pay for a timer. A step is a few
 * nanoseconds.
 */
export class Budget {
  left = Infinity;

  spend(steps: number): void {
    if ((this.left -= steps) < 0) throw EXHAUSTED;
  }

  spendOnKeys(object: object, stepsEach: number): void {
    if (this.left !== Infinity) this.spend(Object.keys(object).length * stepsEach);
  }
}
