/** What any socket may hold uncounted, so that ordinary traffic costs nothing here. */
export const UNCOUNTED_BYTES = 16 * 1024;

/** Bytes that many sockets hold together. Past `max`, whoever has held most for longest must go. */
export class Budget<Holder> {
  readonly #holders = new Map<Holder, { bytes: number; since: number }>();
  #total = 0;

  constructor(
    readonly max: number,
    readonly measure: (holder: Holder) => number,
    readonly evict: (holder: Holder) => void,
  ) {}

  get total(): number {
    return this.#total;
  }

  /** Measures all again, since a socket does not say when it has got rid of a part. Returns those that still count. */
  refresh(): Iterable<Holder> {
    for (const holder of this.#holders.keys()) this.#update(holder);
    return this.#holders.keys();
  }

  /** Notes that the holder may have more than before. */
  charge(holder: Holder): void {
    this.#update(holder);
    if (this.#total <= this.max) return;
    this.refresh();
    // One alone has limits of its own, and must be able to pass the largest frame.
    while (this.#total > this.max && this.#holders.size > 1) {
      const worst = this.#worst();
      this.release(worst);
      this.evict(worst);
    }
  }

  release(holder: Holder): void {
    this.#total -= this.#holders.get(holder)?.bytes ?? 0;
    this.#holders.delete(holder);
  }

  #update(holder: Holder): void {
    const bytes = this.measure(holder);
    if (bytes <= UNCOUNTED_BYTES) return this.release(holder);
    const held = this.#holders.get(holder) ?? { bytes: 0, since: performance.now() };
    this.#total += bytes - held.bytes;
    held.bytes = bytes;
    this.#holders.set(holder, held);
  }

  #worst(): Holder {
    const time = performance.now() + 1;
    let worst: Holder | undefined;
    let highest = 0;
    for (const [holder, { bytes, since }] of this.#holders)
      if (bytes * (time - since) > highest) [worst, highest] = [holder, bytes * (time - since)];
    return worst!;
  }
}
