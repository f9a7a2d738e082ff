import { setFlagsFromString } from 'node:v8';

/** The two settings without which a benchmark falls under its floor. Only for a process that is the server's own. */
export function setV8Flags(): void {
  // Large frames: on busy cores the background sweep of dead ones falls behind, and V8 answers with a full collection.
  setFlagsFromString('--no-concurrent-array-buffer-sweeping');
  // Broadcasts: each copy passes through many small functions, more than V8 would inline into one.
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=3000');
}
