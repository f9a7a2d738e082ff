// What passes between a reflex and its threads. Values go as bytes from `serialize`, so that the process between them
// need not read them, and a call that has to wait keeps its arguments as they were.
import { deserialize, serialize } from 'node:v8';
import type { Script } from '../bundle/script.js';

export interface Settings {
  script: Script;
  threads: number;
  memoryMb: number;
}

/** Without a name, it only asks whether the module has loaded. */
export interface Call {
  name?: string;
  args?: Uint8Array;
}

/** A copy of an error has only its message, stack and cause, so the `code` goes beside it. */
export interface Thrown {
  error: Uint8Array;
  code: string | undefined;
}

export type Answer = { value: Uint8Array } | Thrown;

/** What follows the settings. Without a call, it ends the thread that runs the one of this id. */
export interface ToHost {
  id: number;
  call?: Call;
}

export type FromHost = { id: number; answer: Answer } | { stray: Thrown };

export function thrown(error: unknown): Thrown {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  const named = typeof code === 'string' ? code : undefined;
  try {
    return { error: serialize(error), code: named };
  } catch {
    return { error: serialize(new Error(String(error))), code: named };
  }
}

export function errorIn({ error, code }: Thrown): unknown {
  const copy: unknown = deserialize(error);
  return copy instanceof Error && code !== undefined ? Object.assign(copy, { code }) : copy;
}

export function valueIn(answer: Answer): unknown {
  if ('error' in answer) throw errorIn(answer);
  return deserialize(answer.value);
}
