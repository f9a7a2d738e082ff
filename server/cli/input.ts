import { createReadStream, fstatSync } from 'node:fs';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Profile, ProfileFields } from '../../sdk/protocol/profile.js';
import type { DeadLetterProfile } from '../../sdk/protocol/types.js';
import { fromJson } from '../transport/json.js';
import { UsageError, type Values } from './command.js';
import { given } from './flags.js';
import { note } from './output.js';

/** What the SDK holds of unconfirmed sends. A server's own limit is far lower by default. */
const MAX_INPUT_BYTES = 256 * 1024 * 1024;

export const bodyFlags = {
  file: ['PATH', 'read the body from this file'],
  text: ['', 'the body is a string, not JSON'],
  bytes: ['', 'the body is raw bytes, not JSON'],
} as const;

export const BODY_NOTE = 'BODY is JSON, or - for standard input. Bytes in JSON are {"$bytes":"base64"}.';

/** Reads a file, or standard input for `-`. */
export async function readInput(path: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  if (path === '-' && process.stdin.isTTY) await note('Reading standard input. End it with Ctrl-D.');
  try {
    for await (const chunk of (path === '-' ? process.stdin : createReadStream(path)) as AsyncIterable<Buffer>) {
      if ((size += chunk.length) > MAX_INPUT_BYTES) throw new Error('it is over 256 MiB');
      chunks.push(chunk);
    }
  } catch (error) {
    throw new UsageError(`cannot read ${path === '-' ? 'standard input' : path}: ${messageOf(error)}`);
  }
  return Buffer.concat(chunks);
}

/** UTF-8, or the UTF-16 that Windows PowerShell writes. A byte-order mark is dropped. */
export function decodeText(bytes: Uint8Array, what: string): string {
  try {
    return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8', { fatal: true }).decode(
      bytes,
    );
  } catch {
    throw new UsageError(`${what} is not UTF-8 text`);
  }
}

export function parseJson(text: string, what: string, hint: string): unknown {
  try {
    return fromJson(text);
  } catch (error) {
    const problem = error instanceof SyntaxError ? ` is not JSON (${error.message}). ${hint}` : `: ${messageOf(error)}`;
    throw new UsageError(what + problem);
  }
}

export async function readBody(operand: string | undefined, flags: Values<typeof bodyFlags>): Promise<unknown> {
  if (flags.text && flags.bytes) throw new UsageError('give --text or --bytes, not both');
  if (operand !== undefined && flags.file !== undefined) throw new UsageError('give BODY or --file, not both');
  const path = operand === '-' ? '-' : flags.file;
  if (path === undefined && operand === undefined) return checkNoBodyIsMeant(flags);
  const bytes = path === undefined ? Buffer.from(operand!) : await readInput(path);
  if (flags.bytes) return bytes;
  const text = decodeText(bytes, 'without --bytes, the body');
  return flags.text ? text : parseJson(text, 'the body', `Write it as '{"key": 1}', or send a string with --text.`);
}

/** Reading a pipe unasked could hang, or take a loop's input. Ignoring it would send an empty message. */
function checkNoBodyIsMeant({ text, bytes }: Values<typeof bodyFlags>): void {
  const input = fstatSync(0);
  if (text || bytes || input.isFIFO() || input.isFile())
    throw new UsageError('there is no BODY. Give JSON such as null, or - to read it from standard input.');
}

export function profileOf(text: string): Profile {
  if (!text.startsWith('{')) return text;
  return parseJson(text, 'the profile', `Write a name, or '{"type":"screen"}' with its quotes.`) as ProfileFields;
}

export const filterFlags = {
  to: ['PROFILE', 'only those that were addressed like this'],
  from: ['PROFILE', 'only those from this sender'],
  event: ['EVENT', 'only those of this event'],
} as const;

export function matchOf({ to, from, event }: Values<typeof filterFlags>, id?: string): DeadLetterProfile {
  return given({ id, event, to: to && profileOf(to), from: from && profileOf(from) });
}
