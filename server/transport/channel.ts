import type { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Limits } from '../config/limits.js';
import type { Connection } from '../operations/connection.js';

/** What an encoding needs of a transport. No method calls back at once. */
export interface Channel {
  readonly bodies?: BodiesAside;
  /** May change `frame`, and returns whether it is done with it. If not, it keeps it. */
  send(frame: Uint8Array | string): boolean;
  /** Writes now the text frames that it would gather until the end of the turn. */
  flush?(): void;
  /** How many bytes the peer has yet to take. */
  readonly unsent: number;
  /** Asks for a sign of life in the transport's own way. */
  ping(): void;
  /** Whether any bytes have come since this was last asked, even if they are not yet a whole frame. */
  heard(): boolean;
  /** Lifts the bound on what it reads from a peer before its welcome. */
  welcomed(): void;
  /** Whether others are waiting to be heard, so that the rest of a frame is better left for later. */
  sliceIsOver?(): boolean;
  close(reason: Failure): void;
}

/** Handles what is left of a frame, if anything is. Nothing else of that peer's may be handled before it. */
export type Remainder = (() => Remainder) | undefined;

/** What a transport needs of an encoding. */
export interface Encoding {
  readonly connection: Connection;
  receive(frame: Uint8Array): Remainder;
}

/** Past this much unsent output, a link is `congested`. */
export const CONGESTED_BYTES = 4 * 1024 * 1024;

/** What is read from a peer before its welcome: room for the largest declaration as JSON, and a token. */
export function maxHelloBytes({ declarationBytes }: Limits): number {
  return 2 * declarationBytes + 64 * 1024;
}

/** Within one process, the bodies of `Message` records pass beside the frames, in the same order, and are not copied. */
export interface BodiesAside {
  /** Returns what to write in the body's place. */
  put(body: Span): Span;
  take(): Span;
}
