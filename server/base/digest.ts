import { hash } from 'node:crypto';

/** A short public name for private parts. It says nothing of them, and cannot be chosen. */
export function digest(...parts: (string | undefined)[]): string {
  return hash('sha256', JSON.stringify(parts)).slice(0, 20);
}
