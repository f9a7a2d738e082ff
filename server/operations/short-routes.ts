import { asBuffer } from '../../sdk/platform/node-bytes.js';
import { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import { Budget } from '../base/budget.js';
import type { Limits } from '../config/limits.js';
import type { Route } from '../core/model/route.js';

/** About what a short route keeps alive once it is in use, with its address if that has been forgotten since. */
const ROUTE_BYTES = 2048;

/**
 * The routes of one connection beyond its wide slots. Each is kept as it was described, which takes little. What is
 * made of that takes many times as much, so it counts against a budget, and is made again after it had to go.
 */
export class ShortRoutes {
  /** As strings, since bytes would keep their frame alive, or cost more to wrap than they hold. */
  readonly #descriptions = new Map<number, string>();
  readonly #made = new Map<number, Route | Failure>();

  constructor(
    readonly make: (description: Span) => Route | Failure,
    readonly budget: Budget<ShortRoutes>,
    closed: AbortSignal,
  ) {
    closed.addEventListener('abort', () => budget.release(this));
  }

  static budget({ routeBytes }: Limits): Budget<ShortRoutes> {
    return new Budget(
      routeBytes,
      (routes) => routes.#made.size * ROUTE_BYTES,
      (routes) => routes.#made.clear(),
    );
  }

  define(slot: number, description: Span): void {
    this.#descriptions.set(slot, asBuffer(description.toBytes()).toString('latin1'));
    this.#keep(slot, description);
  }

  get(slot: number): Route | Failure | undefined {
    return this.#made.get(slot) ?? this.#remake(slot);
  }

  #remake(slot: number): Route | Failure | undefined {
    const description = this.#descriptions.get(slot);
    return description === undefined ? undefined : this.#keep(slot, Span.of(Buffer.from(description, 'latin1')));
  }

  #keep(slot: number, description: Span): Route | Failure {
    const route = this.make(description);
    this.#made.set(slot, route);
    this.budget.charge(this);
    return route;
  }
}
