import { availableParallelism } from 'node:os';
import { getHeapStatistics, setFlagsFromString } from 'node:v8';

const SMALL_HEAP_BYTES = 48 * 1024 * 1024;
const CHECK_MS = 1000;

/** Suits V8's collector to a server. Only for a process that is the server's own. */
export function tuneCollector(): void {
  // On busy cores the background sweep of dead frames falls behind, and V8 answers with a full collection.
  setFlagsFromString('--no-concurrent-array-buffer-sweeping');
  // After many clients have connected, V8 would take what the same code makes for a message to be as long-lived.
  setFlagsFromString('--no-allocation-site-pretenuring');
  // With so few cores, a collector's helper thread waits for one, and the server waits for it.
  if (availableParallelism() <= 2) setFlagsFromString('--no-parallel-scavenge');
  giveSmallHeapRoom();
}

/** Large frames count as growth of the heap, so V8 would collect a small one in full several times a second. */
function giveSmallHeapRoom(): void {
  let wasSmall = false;
  const adjust = () => {
    const isSmall = getHeapStatistics().used_heap_size < SMALL_HEAP_BYTES;
    // At 0, V8 decides.
    if (isSmall !== wasSmall) setFlagsFromString(`--heap-growing-percent=${isSmall ? 300 : 0}`);
    wasSmall = isSmall;
  };
  adjust();
  setInterval(adjust, CHECK_MS).unref();
}
