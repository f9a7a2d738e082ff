// Importing this has every partition that opens in this process audited: on request, and as it begins to stop.
import { Partition } from '../../dist/server/core/partition.js';
import { audit } from './audit.js';

const running = new Set();
const found = [];

const [recover, drain, stop] = ['recover', 'drain', 'stop'].map((name) => Reflect.get(Partition.prototype, name));
Object.assign(Partition.prototype, {
  async recover() {
    await recover.call(this);
    if (!this.stopped) running.add(this);
  },
  drain(...args) {
    if (running.has(this)) found.push(...audit(this));
    return drain.apply(this, args);
  },
  stop() {
    running.delete(this);
    stop.call(this);
  },
});

/** What is wrong with those that run, and was with those that have stopped since the last call. */
export function auditAll() {
  return [...found.splice(0), ...[...running].flatMap(audit)];
}
