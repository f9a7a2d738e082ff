import type { Span } from './bytes.js';
import { type Frames, Kind } from './frames.js';

/** How many routes each end of a connection remembers. The writer reuses the slots in turn. */
export const ROUTE_SLOTS = 16_384;
/** The first slots take any route, and the others only a short one, so that they add little to what a reader holds. */
export const WIDE_SLOTS = 1024;
export const SHORT_ROUTE_BYTES = 256;

let lastSerial = 0;

/** Slots know a route by a number of its own, so that they keep neither it nor its sender alive. */
export const nextSerial = (): number => ++lastSerial;

/** Sends each route once, and a small number after that. */
export class RouteSlots<Route extends { readonly serial: number }> {
  readonly #slots = new Map<number, number>();
  readonly #serials: number[] = [];
  #next = 0;
  #nextWide = 0;
  #last = 0;

  constructor(
    readonly frames: Frames,
    readonly describe: (route: Route) => Span,
  ) {}

  slotOf(route: Route): number {
    if (this.#serials[this.#last] === route.serial) return this.#last;
    return (this.#last = this.#slots.get(route.serial) ?? this.#define(route));
  }

  /** Has every route described anew. */
  forget(): void {
    this.#slots.clear();
    this.#serials.length = this.#next = 0;
  }

  #define(route: Route): number {
    const description = this.describe(route);
    const fits = description.length <= SHORT_ROUTE_BYTES || this.#next % ROUTE_SLOTS < WIDE_SLOTS;
    const slot = fits ? this.#next++ % ROUTE_SLOTS : this.#nextWide++ % WIDE_SLOTS;
    this.#slots.delete(this.#serials[slot]!);
    this.#slots.set((this.#serials[slot] = route.serial), slot);
    this.frames.record(Kind.Route, slot, description);
    return slot;
  }
}
