import type { Segment } from '../model/segment.js';

/** Headers of about this size take as much memory as the rest of a message. */
const MESSAGE_BYTES = 512;

/** The segments in which mail has begun to wait since they were last considered for paging out, oldest first. */
export class WaitingSegments {
  /** About how many messages they hold. */
  weight = 0;
  onGrowth = (): void => {};
  readonly #segments = new Set<Segment>();

  add(segment: Segment | undefined): void {
    if (segment === undefined || segment.weight !== 0) return;
    segment.weight = segment.messages.length + Math.floor(segment.headerBytes / MESSAGE_BYTES);
    this.weight += segment.weight;
    this.#segments.add(segment);
    this.onGrowth();
  }

  delete(segment: Segment): void {
    if (segment.weight === 0) return;
    this.weight -= segment.weight;
    segment.weight = 0;
    this.#segments.delete(segment);
  }

  /** Takes the oldest, until only `keep` is left or their bodies come to `maxBytes`. */
  take(keep: number, maxBytes: number): Segment[] {
    const taken: Segment[] = [];
    for (const segment of this.#segments) {
      if (this.weight <= keep || maxBytes <= 0) break;
      maxBytes -= segment.bytes;
      this.delete(segment);
      taken.push(segment);
    }
    return taken;
  }
}
