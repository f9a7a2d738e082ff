// The dynamic thresholds of a network switch's shared buffer: nobody may hold more than a multiple of what is still
// free. One alone can take most of the room, each further one most of what is left, and whoever holds little gets in.

const MULTIPLE = 16;
/** Whoever holds no more than this is refused only when there is no room at all. */
const MODEST_BYTES = 64 * 1024;

/** Whether so much is free that nobody can be past their share. */
export function isAmple(free: number, used: number): boolean {
  return free * (MULTIPLE / 2 - 1) >= used;
}

/** Who holds too much to be given more, if `free` would be left. */
export function greedyOf(free: number, namespace: number, addressee: number): 'namespace' | 'addressee' | undefined {
  // Addressees share what their namespace may still take as namespaces share the whole.
  const freeInNamespace = (MULTIPLE * free - namespace) / (MULTIPLE + 1);
  if (namespace > MODEST_BYTES && freeInNamespace < 0) return 'namespace';
  return addressee > Math.max(MODEST_BYTES, MULTIPLE * freeInNamespace) ? 'addressee' : undefined;
}
