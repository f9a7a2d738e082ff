import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Message } from './message.js';

export const SEGMENT_MESSAGES = 128;
const SEGMENT_COPIES = 1024;
const SEGMENT_BYTES = 120 * 1024;
/** What a message is taken to cost beside its body, on disk and in the cache. */
export const OVERHEAD_BYTES = 128;

export const segmentKey = (number: number): string => `${number}`.padStart(16, '0');

/** Messages that arrived together and share two rows: their bodies, written once, and their envelopes. */
export class Segment {
  /** Those that have ended or moved are dropped once it has been written without them. */
  messages: Message[] = [];
  bytes = 0;
  liveBytes = 0;
  copies = 0;
  /** Its bodies, until they are on disk. */
  unwritten: Span[] | undefined = undefined;
  /** Whether it holds dead letters of transient mail that are not on disk yet. No send waits for those. */
  deferrable = false;
  checksum: number | undefined = undefined;
  dirty = false;
  headerBytes = 0;
  /** Its share of `limits.residentMessages`, while it is among the `WaitingSegments`. */
  weight = 0;
  /** Its envelopes have become a page. */
  isPaged = false;

  constructor(readonly key: string) {}

  /** Whether its row is written and has only its live messages. */
  get isSettled(): boolean {
    return !this.dirty && this.unwritten === undefined && this.messages.every(({ segment }) => segment === this);
  }

  get live(): Message[] {
    return this.messages.filter(({ segment }) => segment === this);
  }

  adopt(message: Message, offset: number): void {
    message.segment = this;
    message.offset = offset;
    this.messages.push(message);
    this.liveBytes += message.size;
    this.headerBytes += message.details?.headers?.length ?? 0;
  }

  hasRoomFor({ size }: Message): boolean {
    return (
      this.messages.length < SEGMENT_MESSAGES && this.copies < SEGMENT_COPIES && this.bytes + size <= SEGMENT_BYTES
    );
  }
}
