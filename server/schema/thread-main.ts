// The program of the thread that checks what would hold the event loop too long.
import { parentPort } from 'node:worker_threads';
import { Lru } from '../../sdk/base/lru.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import type { Question } from './thread.js';
import { compileSchema, type Validator } from './validator.js';

/** Validators are interned weakly, and here no service holds them. */
const recent = new Lru<number, Validator>(64);

parentPort!.on('message', ({ text, assertFormats, encoded, label }: Question) => {
  // With no limits, since the server has compiled it within them.
  const validator = compileSchema(JSON.parse(text), { assertFormats, maxBytes: Infinity });
  recent.set(validator.serial, validator);
  parentPort!.postMessage(validator.check(decode(Span.of(encoded), validator.reads), label));
});
