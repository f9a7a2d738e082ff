import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import { Copy, type CopyState, Lease, type Leased, Reservation } from '../model/copy.js';
import type { Message } from '../model/message.js';
import { Marker, type PagedRun } from '../model/paged-run.js';
import type { Queue } from '../model/queue.js';
import { OVERHEAD_BYTES } from '../model/segment.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Segments } from '../persistence/segments.js';
import type { Addresses } from '../registry/addresses.js';
import type { Quotas } from '../registry/quotas.js';
import type { Capacity } from './capacity.js';
import { copyFootprintOf, FOOTPRINT, footprintOf, headerBytesOf, routeFootprintOf } from './footprints.js';
import { unpace } from './pacing.js';

interface Deps {
  readonly addresses: Addresses;
  readonly agenda: Agenda;
  readonly capacity: Capacity;
  readonly lanes: Lanes;
  readonly quotas: Quotas;
  readonly segments: Segments;
}

/** The one place where a copy changes its state or its queue, and with that every count that it is part of. */
export class CopyStates {
  constructor(readonly deps: Deps) {}

  create(message: Message, address: Address, state: CopyState = 'new'): Copy {
    const copy = new Copy(message, address.main);
    this.set(copy, state);
    return copy;
  }

  /** Counts a copy that has been read from disk with its state. */
  restore(copy: Copy): void {
    const { state } = copy;
    copy.state = 'ended';
    this.set(copy, state);
  }

  set(copy: Copy, state: CopyState): void {
    const before = copy.state;
    if (before === state) return;
    const wasOpen = before !== 'ended' && this.#countState(copy, -1);
    copy.state = state;
    const isOpen = state !== 'ended' && this.#countState(copy, 1);
    if (isOpen !== wasOpen) this.#countOpen(copy, isOpen ? 1 : -1);
    if (before === 'ended') this.#keep(copy.message);
    else if (state === 'ended') this.#unkeep(copy.message);
  }

  /** Replaces a lease by another of the same consumer, which changes no count. */
  renew(copy: Leased, lease: Lease): void {
    copy.state = lease;
  }

  /** A queued copy takes its place in the new queue. */
  move(copy: Copy, queue: Queue): void {
    const from = copy.queue;
    if (queue === from) return;
    if (copy instanceof Marker) return this.changeRun(copy.run, () => (copy.queue = queue));
    if (copy.settled) return void (copy.queue = queue);
    const isWaiting = typeof copy.state === 'string';
    if (isWaiting) this.#countState(copy, -1);
    if (queue.address !== from.address) {
      this.#countAt(from.address, copy.message, -1);
      this.#countAt(queue.address, copy.message, 1);
    }
    queue.open++;
    if (--from.open === 0) from.address.dropQueue(from);
    copy.queue = queue;
    if (isWaiting) this.#countState(copy, 1);
  }

  /** Makes a change to a run's record or queue. */
  changeRun(run: PagedRun, change: () => void): void {
    const from = run.marker?.queue;
    this.#countRun(run, -1);
    change();
    this.#countRun(run, 1);
    if (from?.open === 0) from.address.dropQueue(from);
  }

  /** Sets how many limited copies of the message are yet to be made. Quotas count them as waiting. */
  setUnissued(message: Message, unissued: number): void {
    const step = unissued - (message.details?.unissued ?? 0);
    if (step === 0) return;
    message.more.unissued = unissued;
    this.deps.quotas.countWaiting(this.deps.addresses.of(message.route), step);
  }

  setHeaders(message: Message, headers: Span): void {
    this.deps.capacity.holdingOf(message.route).add(0, headers.length - headerBytesOf(message), 0);
    message.more.headers = headers;
  }

  /** Counts a copy into (1) or out of (-1) all that its present state makes it part of. Returns whether it is open. */
  #countState(copy: Copy, step: 1 | -1): boolean {
    const { state, queue } = copy;
    if (typeof state === 'string') {
      this.deps.quotas.countWaiting(queue.address, step);
      if (state !== 'new') this.#countWait(copy, step);
    } else if (state instanceof Lease) {
      if (state.consumer.quotas.length > 0) this.deps.quotas.countRunning(state, step);
      this.#countLease(copy as Leased, step);
    } else if (state instanceof Reservation) {
      this.deps.quotas.countRunning(state, step);
    } else {
      this.#countDead(copy, step);
      return false;
    }
    return true;
  }

  #countWait(copy: Copy, step: 1 | -1): void {
    const { agenda, segments } = this.deps;
    const { state, queue } = copy;
    if (state === 'seed') (queue.address.seeds ??= new Set())[step > 0 ? 'add' : 'delete'](copy);
    if (state === 'backoff' || state === 'hookFailed') this.#countRetry(queue.address, step);
    if (step > 0 && (state === 'queued' || state === 'delayed')) segments.waiting.add(copy.message.segment);
    if (state !== 'queued') return;
    if (step < 0) return queue.remove(copy);
    queue.insert(copy);
    agenda.addQueue(queue);
  }

  #countDead({ message }: Copy, step: 1 | -1): void {
    const { capacity, segments } = this.deps;
    capacity.dead += step;
    capacity.holdingOf(message.route).add(step * FOOTPRINT.deadLetter, 0, 0);
    if (step > 0) segments.waiting.add(message.segment);
  }

  #countRetry(address: Address, step: 1 | -1): void {
    address.retrying += step;
    this.deps.capacity.retrying += step;
  }

  #countRun(run: PagedRun, step: 1 | -1): void {
    const { agenda, capacity, quotas } = this.deps;
    const { marker, record } = run;
    if (record.first === undefined) return;
    const copies = step * record.copies;
    capacity[marker === undefined ? 'dead' : 'copies'] += copies;
    capacity.paged += copies;
    const holding =
      marker === undefined ? capacity.held.part(record.namespace) : capacity.holdingOf(marker.message.route);
    holding.add(step * FOOTPRINT.run, 0, step * record.bytes);
    if (marker === undefined) return;
    const { queue } = marker;
    queue.runs = step > 0 ? [...queue.runs, run] : queue.runs.filter((other) => other !== run);
    queue.open += copies;
    queue.address.open += copies;
    quotas.countWaiting(queue.address, copies);
    if (record.kind !== 'queued') return;
    if (step < 0) return queue.remove(marker);
    marker.pointAt(record.first);
    queue.insert(marker);
    agenda.addQueue(queue);
  }

  #countLease(copy: Leased, step: 1 | -1): void {
    const { consumer } = copy.state;
    consumer.held += step;
    consumer.heldBytes += step * copy.message.size;
    if (step > 0) {
      consumer.service.leases.add(copy);
      if (consumer.held > consumer.concurrency) notePrefetch(copy);
    } else {
      consumer.service.leases.delete(copy);
      if (consumer.prefetchedAt.length > 0) this.#endPrefetch(copy);
      this.deps.agenda.addService(consumer.service);
    }
  }

  /** Lets newcomers go on at the addresses where the consumer no longer holds anything unstarted. */
  #endPrefetch(copy: Leased): void {
    const { consumer } = copy.state;
    const allStarted = consumer.held <= consumer.concurrency;
    if (!allStarted && copy.queue.address.prefetched !== copy) return;
    const free = allStarted ? consumer.prefetchedAt : [copy.queue.address];
    consumer.prefetchedAt = consumer.prefetchedAt.filter((address) => !free.includes(address));
    for (const address of free) {
      address.prefetched = undefined;
      for (const { service } of address.available) this.deps.agenda.addService(service);
    }
  }

  #countOpen({ message, queue }: Copy, step: 1 | -1): void {
    const { capacity } = this.deps;
    capacity.copies += step;
    message.open += step;
    if ((queue.open += step) === 0 && queue !== queue.address.main) queue.address.dropQueue(queue);
    this.#countAt(queue.address, message, step);
    if (!message.route.stored && message.open === (step > 0 ? 1 : 0))
      capacity.holdingOf(message.route).add(0, step * message.size, 0);
  }

  #countAt(address: Address, { route, size }: Message, step: 1 | -1): void {
    address.open += step;
    if (route.request) address.requests += step;
    if (route.stored) return;
    address.transient += step;
    address.transientBytes += step * size;
    if (step < 0 && address.paced !== undefined) unpace(address, address.transient === 0 ? Infinity : 1);
  }

  /** A message is kept for as long as it has any copy, open or dead. */
  #keep(message: Message): void {
    this.#countKept(message, 1);
    if (message.kept++ === 0) message.route.lane.list(message);
  }

  #unkeep(message: Message): void {
    const { lanes, segments } = this.deps;
    const { lane } = message.route;
    message.kept--;
    this.#countKept(message, -1);
    // Only dead letters are left of it, so it can be paged out now.
    if (message.kept > 0 && message.open === 0) segments.waiting.add(message.segment);
    if (message.kept > 0) return segments.touch(message);
    segments.remove(message);
    message.body = undefined;
    lane.unlist(message);
    if (lane.forgotten) lanes.dropIfUnused(lane);
  }

  /** Counts the room that a copy takes, and its message's and its route's if they have no other. */
  #countKept(message: Message, step: 1 | -1): void {
    const { route } = message;
    const holding = this.deps.capacity.holdingOf(route);
    if (message.kept > 0) return holding.add(step * copyFootprintOf(message), 0, 0);
    if (step > 0) message.footprint = footprintOf(message);
    const isOnly = (route.kept += step) === (step > 0 ? 1 : 0);
    const objects = copyFootprintOf(message) + message.footprint + (isOnly ? routeFootprintOf(route) : 0);
    holding.add(
      step * objects,
      step * headerBytesOf(message),
      route.stored ? step * (message.size + OVERHEAD_BYTES) : 0,
    );
  }
}

function notePrefetch(copy: Leased): void {
  const { address } = copy.queue;
  if (address.prefetched === undefined) copy.state.consumer.prefetchedAt.push(address);
  address.prefetched = copy;
}
