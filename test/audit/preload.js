// For `node --import`: a server audits itself all the time, and on SIGUSR2. It exits at the first fault.
import { writeSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';
import { auditAll } from './watch.js';

const MIN_PAUSE_MS = 100;
/** Rests so many times as long as an audit took, to leave the server its speed. */
const PAUSE_FACTOR = 20;

// Taken now, since it is guarded while reflexes run.
const exit = process.exit.bind(process);
const say = (msg, more) => writeSync(2, `${JSON.stringify({ msg, ...more })}\n`);

function check() {
  const problems = auditAll();
  if (problems.length === 0) return;
  say('the audit has failed', { problems });
  exit(1);
}

function repeat() {
  const began = performance.now();
  check();
  // A process that is paused during an audit should not go without for long.
  setTimeout(repeat, MIN_PAUSE_MS + Math.min(PAUSE_FACTOR * (performance.now() - began), 5000)).unref();
}

if (isMainThread) {
  repeat();
  process.on('SIGUSR2', () => {
    check();
    say('the audit has passed');
  });
}
