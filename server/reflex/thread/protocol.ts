// What passes between a reflex and its threads. Unlike `postMessage`, `serialize` copies a Uint8Array without the rest
// of its buffer, keeps a Buffer one, and lets a call that has to wait keep its arguments as they were.
import { deserialize, serialize } from 'node:v8';

/** Without a name, it only asks whether the module has loaded. */
export interface Call {
  name?: string;
  args?: Uint8Array;
}

/** A copy of an error has only its message, stack and cause, so the `code` goes beside it. */
export type Answer = { value: Uint8Array } | { error: Uint8Array; code: string | undefined };

export function answerWithError(error: unknown): Answer {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  const named = typeof code === 'string' ? code : undefined;
  try {
    return { error: serialize(error), code: named };
  } catch {
    return { error: serialize(new Error(String(error))), code: named };
  }
}

export function errorIn({ error, code }: Extract<Answer, { error: unknown }>): unknown {
  const thrown: unknown = deserialize(error);
  return thrown instanceof Error && code !== undefined ? Object.assign(thrown, { code }) : thrown;
}

export function valueIn(answer: Answer): unknown {
  if ('error' in answer) throw errorIn(answer);
  return deserialize(answer.value);
}
