import type { Budget } from './budget.js';

const STEPS_PER_VALUE = 50;

/** Equal values, and only those, have the same text. */
export function canonical(value: unknown, budget: Budget): string {
  budget.spend(STEPS_PER_VALUE + (typeof value === 'string' || value instanceof Uint8Array ? value.length : 0));
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (value instanceof Uint8Array) return `<${Buffer.from(value).toString('base64')}>`;
  if (Array.isArray(value)) return `[${value.map((item) => canonical(item, budget)).join()}]`;
  const members = Object.entries(value).map(([key, item]) => `${canonical(key, budget)}:${canonical(item, budget)}`);
  return `{${members.sort().join()}}`;
}

/** Tests whether a value equals one of `allowed`. */
export function memberOf(allowed: unknown[], budget: Budget): (value: unknown) => boolean {
  const plain = new Set(allowed.filter((one) => !isNested(one)));
  const nested = new Set(allowed.filter(isNested).map((one) => canonical(one, budget)));
  return (value) => (isNested(value) ? nested.size > 0 && nested.has(canonical(value, budget)) : plain.has(value));
}

export function areDistinct(items: unknown[], budget: Budget): boolean {
  return new Set(items.map((item) => canonical(item, budget))).size === items.length;
}

const isNested = (value: unknown) => typeof value === 'object' && value !== null;
