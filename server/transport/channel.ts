import type { Failure } from '../../sdk/protocol/errors.js';
import type { Connection } from '../operations/connection.js';

/** What an encoding needs of a transport. No method calls back at once. */
export interface Channel {
  /** Returns whether it is done with `frame`. If not, it keeps it. */
  send(frame: Uint8Array | string): boolean;
  /** Asks for a sign of life in the transport's own way. */
  ping(): void;
  /** Whether any bytes have come since this was last asked, even if they are not yet a whole frame. */
  heard(): boolean;
  close(reason: Failure): void;
}

/** What a transport needs of an encoding. */
export interface Encoding {
  readonly connection: Connection;
  receive(frame: Uint8Array): void;
}
