import { Lru } from '../../../sdk/base/lru.js';
import { clockLead, fromSystemTime } from '../../../sdk/base/time.js';
import { Chunk, Span } from '../../../sdk/protocol/bytes.js';
import { Copy, DeadLetterInfo } from '../model/copy.js';
import { Forward } from '../model/forward.js';
import { Message } from '../model/message.js';
import { Route } from '../model/route.js';
import { Segment } from '../model/segment.js';
import type { Addresses } from '../registry/addresses.js';
import type { Lanes } from './lanes.js';
import type { CopyRecord, DetailsRecord, EnvelopesRecord, RouteRecord } from './records.js';

const MAX_ROUTES = 4096;

interface Deps {
  readonly addresses: Addresses;
  readonly lanes: Lanes;
}

/** Turns a row of envelopes back into messages. Their copies are new or dead, and are not counted anywhere yet. */
export class SegmentReader {
  readonly #routes = new Lru<string, Route>(MAX_ROUTES);

  constructor(readonly deps: Deps) {}

  read(key: string, record: EnvelopesRecord, history: Copy['history'] = 'restored'): Segment {
    const routes = record.routes.map((route) => this.#routeOf(route));
    const lead = clockLead();
    const headers = record.headers && new Chunk(record.headers);
    let at = 0;
    const segment = Object.assign(new Segment(key), { bytes: record.bytes, checksum: record.checksum });
    for (const [route, seq, rank, acceptedAt, offset, size, details] of record.messages) {
      const message = new Message(routes[route]!, seq, undefined);
      message.rank = rank;
      message.acceptedAt = acceptedAt + lead;
      message.size = size;
      if (typeof details === 'number') message.more.headers = new Span(headers!, at, (at += details));
      if (typeof details === 'object') readDetails(message, details, lead);
      this.#readCopies(message, typeof details === 'object' ? details.copies : UNTRIED, history);
      segment.adopt(message, offset);
    }
    return segment;
  }

  /** For one that was only looked at. */
  discard({ messages }: Segment): void {
    for (const { route } of messages) this.deps.lanes.dropIfUnused(route.lane);
  }

  #routeOf(record: RouteRecord): Route {
    const { lanes } = this.deps;
    const isRemembered = lanes.byOrigin.has(record.origin);
    const lane = lanes.get(record.origin, record.namespace, record.user);
    lane.forgotten ||= !isRemembered;
    const key = JSON.stringify(record);
    const known = this.#routes.get(key);
    const route =
      known?.lane === lane ? known : new Route(lane, Object.freeze(record.from), record.params, record.branch);
    if (route !== known) this.#routes.set(key, route);
    return route;
  }

  #readCopies(message: Message, copies: readonly CopyRecord[], history: Copy['history']): void {
    const { addresses } = this.deps;
    const { route } = message;
    // A seed is known by being its message's first copy, so one that has ended leaves an ended copy in its place.
    if (route.persistent && route.copies === 'all' && copies[0]![0] !== null)
      new Copy(message, addresses.of(route).main);
    for (const [id, attempts, state] of copies) {
      const address = id === null ? addresses.of(route) : addresses.get(route.lane.namespace, { id }, route.event);
      const copy = new Copy(message, address.main);
      copy.attempts = attempts;
      copy.history = history;
      copy.state =
        typeof state === 'object'
          ? new DeadLetterInfo(state.reason, fromSystemTime(state.diedAt), state.noticed, state.holder, state.thrown)
          : 'new';
    }
  }
}

const UNTRIED: readonly CopyRecord[] = [[null, 0]];

function readDetails(message: Message, record: DetailsRecord, lead: number): void {
  const { headers, takenBy, expiresAt, dueAt, retryAt, forwarded, part } = record;
  const details = message.more;
  details.headers = headers && Span.of(headers);
  details.takenBy = takenBy && new Set(takenBy);
  details.expiresAt = expiresAt ? expiresAt + lead : 0;
  details.dueAt = dueAt ? dueAt + lead : 0;
  details.retryAt = retryAt ? retryAt + lead : 0;
  details.orderKey = record.orderKey;
  details.idempotencyKey = record.idempotencyKey;
  details.sticky = record.sticky;
  details.step = record.step;
  details.parenthood = record.parenthood;
  details.answered = record.answered === true;
  details.reached = record.reached === true;
  if (!forwarded) return;
  const { expectsReply = true, optional = false, answers = message.route.branch === 0 } = part ?? {};
  new Forward().add(message, { optional, answers }).expectsReply = expectsReply;
}
