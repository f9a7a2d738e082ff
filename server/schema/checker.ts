import type { ErrorObject } from 'ajv';
import { messageOf } from '../../sdk/protocol/errors.js';
import { EXHAUSTED } from './budget.js';
import type { Compiled } from './compile.js';
import { TIMED_OUT, withinTime } from './time-limit.js';

/** Why a value is refused, naming the path, e.g. 'body.amount must be number'; undefined if it is accepted. */
export type Problem = string | undefined;

/** In place of the verdict of a check that has passed its bound. */
export const UNFINISHED = Symbol('unfinished');

export const cannotCheck = (label: string, reason: string): string => `${label} cannot be checked: ${reason}`;

/** Runs a compiled schema on the calling thread, under a bound. */
export class Checker {
  constructor(private readonly compiled: Compiled) {}

  /** Whether a check with no bound on its steps may run a pattern that backtracks. */
  get backtracks(): boolean {
    return this.compiled.patterns.backtrack;
  }

  withinSteps(steps: number, value: unknown, label: string): Problem | typeof UNFINISHED {
    const { validate, budget } = this.compiled;
    try {
      budget.left = steps;
      if (validate(value)) return undefined;
    } catch (error) {
      if (error === EXHAUSTED) return UNFINISHED;
      return cannotCheck(label, error instanceof RangeError ? 'it or its schema nests too deeply' : messageOf(error));
    }
    // Checking stops at the first fault. Errors before the last are the failed branches of a choice.
    const error = validate.errors!.at(-1)!;
    validate.errors = null;
    return explain(error, value, label);
  }

  withinTime(limitMs: number, value: unknown, label: string, attempts?: number): Problem | typeof UNFINISHED {
    const { patterns } = this.compiled;
    let stopped = false;
    const attempt = () => {
      if (stopped) patterns.discardCaches();
      stopped = true;
      return this.withinSteps(Infinity, value, label);
    };
    const verdict = withinTime(limitMs, attempt, attempts);
    if (verdict !== TIMED_OUT) return verdict;
    patterns.discardCaches();
    return UNFINISHED;
  }
}

function explain({ instancePath, keyword, message, params }: ErrorObject, value: unknown, label: string): string {
  let path = label;
  for (const escaped of instancePath.split('/').slice(1)) {
    const key = escaped.replaceAll('~1', '/').replaceAll('~0', '~');
    path += Array.isArray(value) ? `[${key}]` : member(key);
    value = (value as Record<string, unknown> | undefined)?.[key];
  }
  const extra: unknown = params.additionalProperty ?? params.unevaluatedProperty ?? params.propertyName;
  if (typeof extra === 'string') return `${path}${member(extra)} is not allowed`;
  if (keyword === 'false schema') return `${path} is not allowed`;
  if (keyword === 'required') return `${path}${member(String(params.missingProperty))} is required`;
  if (keyword === 'enum') return `${path} must be one of ${shorten(JSON.stringify(params.allowedValues))}`;
  if (keyword === 'const') return `${path} must be ${shorten(JSON.stringify(params.allowedValue))}`;
  return `${path} ${message}`;
}

const member = (key: string) => (/^[A-Za-z_$][\w$]{0,99}$/.test(key) ? `.${key}` : `[${JSON.stringify(shorten(key))}]`);
export const shorten = (text: string) => (text.length > 100 ? `${text.slice(0, 100)}…` : text);
