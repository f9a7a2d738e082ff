/** A claim's name, a path with dots, or the steps of a path. */
export type Claim = string | string[];

/** A whole name comes first, since Auth0's claims are URLs and have dots of their own. */
export function valueIn(payload: object, claim: Claim): unknown {
  const steps = Array.isArray(claim) ? claim : Object.hasOwn(payload, claim) ? [claim] : claim.split('.');
  let value: unknown = payload;
  for (const step of steps) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, step)) return undefined;
    value = (value as Record<string, unknown>)[step];
  }
  return value;
}
