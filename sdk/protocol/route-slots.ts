import type { Span } from './bytes.js';
import { type Frames, Kind } from './frames.js';

/** How many routes each end of a connection can remember. */
export const ROUTE_SLOTS = 16_384;
/** The first slots take any route, and the others only a short one, so that they add little to what a reader holds. */
export const WIDE_SLOTS = 1024;
export const SHORT_ROUTE_BYTES = 256;

let lastSerial = 0;

/** Slots know a route by a number of its own, so that they keep neither it nor its sender alive. */
export const nextSerial = (): number => ++lastSerial;

/**
 * Sends a route once, and a small number after that. Routes take the wide slots in turn. Only one that comes back after
 * it has lost its slot gets one of the others, or they would fill up with routes that are never used again.
 */
export class RouteSlots<Route extends { readonly serial: number }> {
  readonly #slots = new Map<number, number>();
  readonly #serials: number[] = [];
  #nextWide = 0;
  #nextShort = 0;
  #newestDropped = 0;
  #last = 0;
  /** Of the route in that slot. Among thousands of connections, a look into the array misses the processor's cache. */
  #lastSerial = 0;

  constructor(
    readonly frames: Frames,
    readonly describe: (route: Route) => Span,
  ) {}

  slotOf(route: Route): number {
    if (this.#lastSerial === route.serial) return this.#last;
    this.#last = this.#slots.get(route.serial) ?? this.#define(route);
    this.#lastSerial = route.serial;
    return this.#last;
  }

  /** Has every route described anew. */
  forget(): void {
    this.#slots.clear();
    this.#serials.length = this.#nextWide = this.#nextShort = this.#newestDropped = this.#lastSerial = 0;
  }

  #define(route: Route): number {
    const description = this.describe(route);
    const slot =
      route.serial <= this.#newestDropped && description.length <= SHORT_ROUTE_BYTES
        ? WIDE_SLOTS + (this.#nextShort++ % (ROUTE_SLOTS - WIDE_SLOTS))
        : this.#nextWide++ % WIDE_SLOTS;
    const dropped = this.#serials[slot] ?? 0;
    this.#newestDropped = Math.max(this.#newestDropped, dropped);
    this.#slots.delete(dropped);
    this.#slots.set((this.#serials[slot] = route.serial), slot);
    this.frames.record(Kind.Route, slot, description);
    return slot;
  }
}
