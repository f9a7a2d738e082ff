import { MAX_SHORT_TEXT } from '../../sdk/protocol/tags.js';

/** A few times what a warm process needs, so that the estimate and not the timer decides on ordinary schemas. */
const MS_PER_PART = 0.15;
const CHECK_MS = { least: 100, perKiB: 1, most: 2000 };

/** From the number of keys and objects, which is what the generated code grows with. The same on every machine. */
export function estimateCompileMs(text: string): number {
  return Math.ceil((text.match(/":|[[,]\{/g)?.length ?? 0) * MS_PER_PART);
}

/** How long the check of a value may take. It grows with the value, so that a small body buys little time. */
export function checkLimitMs(value: unknown): number {
  const { least, perKiB, most } = CHECK_MS;
  const enough = ((most - least) / perKiB) * 1024;
  let bytes = 0;
  for (const pending = [value]; pending.length > 0 && bytes < enough;) {
    const next = pending.pop();
    // An outline leaves out text of up to this length.
    if (next === '') bytes += MAX_SHORT_TEXT;
    else if (typeof next === 'string' || next instanceof Uint8Array) bytes += next.length;
    else if (typeof next === 'object' && next !== null) {
      const parts: unknown[] = Array.isArray(next) ? next : Object.values(next);
      bytes += parts.length * 16;
      if (bytes < enough) for (const part of parts) pending.push(part);
    }
  }
  return Math.min(most, least + Math.floor((bytes / 1024) * perKiB));
}
