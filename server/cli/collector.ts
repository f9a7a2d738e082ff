import { availableParallelism } from 'node:os';
import { setFlagsFromString } from 'node:v8';

/** Suits V8's collector to large frames, which it otherwise slows by a quarter. Only for the server's own process. */
export function tuneCollector(): void {
  // On busy cores the background sweep of dead frames falls behind, and V8 answers with a full collection.
  setFlagsFromString('--no-concurrent-array-buffer-sweeping');
  // With so few cores, a collector's helper thread waits for one, and the server waits for it.
  if (availableParallelism() <= 2) setFlagsFromString('--no-parallel-scavenge');
}
