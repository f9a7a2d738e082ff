import { createContext, Script } from 'node:vm';

export const TIMED_OUT = Symbol('timed out');

const call = new Script('work()');
let scope: { work?: () => unknown } | undefined;

/**
 * Runs `work`, and stops it wherever it is after `limitMs`: no `catch` or `finally` of its own runs, so it must change
 * nothing that outlives it. If other programs had the processor for most of that time, it is run again with longer.
 */
export function withinTime<T>(limitMs: number, work: () => T, attempts = 3): T | typeof TIMED_OUT {
  if (limitMs === Infinity) return work();
  scope ??= createContext({});
  for (let attempt = 0; attempt < attempts; attempt++) {
    const before = process.cpuUsage();
    try {
      scope.work = work;
      return call.runInContext(scope, { timeout: Math.min(Math.ceil(limitMs * 2 ** attempt), 2 ** 31) }) as T;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
      const { user, system } = process.cpuUsage(before);
      if ((user + system) / 1000 >= limitMs / 2) break;
    } finally {
      scope.work = undefined;
    }
  }
  return TIMED_OUT;
}
