import { decode } from '../../../sdk/protocol/decode.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import { Ids } from '../../../sdk/protocol/ids.js';
import type { Heading } from '../../../sdk/protocol/operations.js';
import { canonical, fieldsOf, type ProfileFields } from '../../../sdk/protocol/profile.js';
import { nextSerial } from '../../../sdk/protocol/route-slots.js';
import { deliveryOf, type RouteParams, type Sender, type Until } from '../../../sdk/protocol/types.js';
import type { Address } from './address.js';
import type { Holding } from './holding.js';
import type { Lane } from './lane.js';

/** What the result of a job remembers of its route. */
export type JobRoute = Pick<Heading, 'to' | 'event' | 'from'>;

/** All that the messages of one sender to one addressee have in common, so that each holds only a pointer to it. */
export class Route {
  readonly serial = nextSerial();
  readonly ids: Ids;
  readonly profile: ProfileFields;
  /** Set for a publication, which has no copies and meets no queue. */
  readonly room: string | undefined;
  readonly event: string;
  readonly request: boolean;
  readonly submit: boolean;
  /** Whether what its handler returns is wanted. */
  readonly replies: boolean;
  readonly direct: boolean;
  /** 0 when not set. */
  readonly aliveMs: number;
  readonly stored: boolean;
  readonly persistent: boolean;
  readonly copies: number | 'all';
  readonly until: Until;
  readonly priority: number;
  /** Kept by `Addresses`. */
  address: Address | undefined = undefined;
  /** Kept by the policy, for what it has worked out about this route. */
  screening: unknown = undefined;
  /** Kept by `Capacity`. */
  holding: Holding | undefined = undefined;
  /** How many of its messages are in memory. */
  kept = 0;
  /** Kept by `Results`. */
  job: JobRoute | undefined = undefined;
  #addressee: string | undefined = undefined;

  constructor(
    readonly lane: Lane,
    readonly from: Sender,
    readonly params: RouteParams,
    /** Above 0 for the further messages that a reflex has made of one. */
    readonly branch = 0,
  ) {
    this.ids = new Ids(branch === 0 ? lane.origin : `${lane.origin}-${branch}`);
    // A frozen copy, because reflexes see it.
    if (typeof params.to !== 'string') params.to = decode(encode(params.to), 'frozen') as ProfileFields;
    this.profile = fieldsOf(params.to);
    this.room = this.profile.room;
    this.event = params.event;
    this.request = params.verb === 'request';
    this.submit = params.verb === 'submit';
    this.replies = this.request || this.submit;
    this.direct = params.direct === true;
    this.aliveMs = params.aliveMs ?? 0;
    this.stored = deliveryOf(params) !== 'transient';
    this.persistent = params.delivery === 'persistent';
    this.copies = params.copies ?? (params.verb === 'broadcast' || params.verb === 'publish' ? 'all' : 1);
    this.until = this.request ? 'processed' : (params.until ?? 'accepted');
    this.priority = params.priority ?? 0;
    if (this.persistent && this.copies === 'all' && (this.until !== 'accepted' || this.submit)) {
      throw new ReflexError('INVALID_ARGUMENT', 'a persistent message to all has no last copy for "until" to wait for');
    }
  }

  /** The same text for all routes to one profile. */
  get addressee(): string {
    return (this.#addressee ??= canonical(this.profile));
  }

  get heading(): Heading {
    const { event, from, replies: request } = this;
    // A job's result is stored even if the job is not, so its worker keeps the reply until then.
    const stored = this.stored || this.submit;
    const { to, aliveMs, direct } = this.params;
    return { origin: this.ids.origin, event, to, from, request, stored, aliveMs, direct };
  }

  /** Whether the sender has ruled this service out. */
  excludes(serviceId: string): boolean {
    return this.params.excludeSelf === true && serviceId === this.from.id;
  }
}
