import { ReflexError } from '../../../sdk/protocol/errors.js';
import { pack } from '../../../sdk/protocol/frames.js';
import { countValues } from '../../base/values.js';
import type { Limits } from '../../config/limits.js';

/** About what a value takes in memory beyond its encoded bytes. */
const VALUE_BYTES = 32;
/** So that a server full of large declarations still lets an ordinary sender or an operator in. */
const FREE_BYTES = 2048;

/** What a declaration or a watch's profile counts for against `limits.registrationBytes`. */
export function weightOf(value: object): number {
  const encoded = pack(value);
  return Math.max(0, encoded.length + VALUE_BYTES * countValues(encoded) - FREE_BYTES);
}

/** A sum that is kept within `limits.registrationBytes`. */
export class RegistrationBytes {
  held = 0;

  constructor(readonly what: string) {}

  /** Throws if that many more do not fit. What does not grow always does, also under a limit that has been lowered. */
  require(more: number, { registrationBytes }: Limits): void {
    if (more <= 0 || this.held + more <= registrationBytes) return;
    const message = `the server is full of ${this.what}: limits.registrationBytes is ${registrationBytes}`;
    throw new ReflexError('CAPACITY_EXCEEDED', `${message}. Declare less, or try again later.`);
  }

  /** Holds them until the returned function is called. */
  reserve(bytes: number, limits: Limits): () => void {
    this.require(bytes, limits);
    this.held += bytes;
    return () => (this.held -= bytes);
  }
}
