import { platform } from '#platform';
import { fromSystemTime, toSystemTime } from '../base/time.js';
import type { Disk } from '../platform/disk.js';
import { Span } from '../protocol/bytes.js';
import { messageOf, ReflexError } from '../protocol/errors.js';
import { pack, unpack } from '../protocol/frames.js';
import { randomSecret } from '../protocol/ids.js';
import type { RouteParams } from '../protocol/types.js';
import { withoutSecrets } from '../protocol/servers-list.js';
import { Pending } from './pending.js';
import { OutboundRoute } from './routes.js';

const FORMAT = 1;
/** Transient sends leave no record here, so each process reserves numbers before it uses them. */
const RESERVED_NUMBERS = 2 ** 28;
/** Above all the numbers of an outbox whose label reserves none, which were microseconds since 1970. */
const ABOVE_UNRESERVED = 2 ** 51;

/** Whose it is. Mail written for one user or one set of servers must never be sent as or to another. */
export interface Owner {
  key: string;
  servers: string[];
  user?: string;
}

interface Label extends Owner {
  format: number;
  secret: string;
  /** No process has used a higher number. */
  reserved?: number;
}

interface StoredSend {
  route: RouteParams;
  body: Uint8Array;
  extras?: Uint8Array;
  expiresAt: number;
}

const sendKey = (seq: number) => `send/${`${seq}`.padStart(16, '0')}`;

/** What a client keeps across its own restart: its numbering, its unconfirmed sends and what it has handled. */
export class DurableArea {
  secret = randomSecret();
  /** No earlier process has used a higher number. */
  lastSeq = 0;
  #reserved = RESERVED_NUMBERS;
  #disk: Disk | undefined;
  #label: Label | undefined;
  #labelSaved = false;
  /** Values are made when they are written: by then most sends are confirmed, and need no writing. */
  #dirty = new Map<string, (() => Uint8Array) | undefined>();
  readonly #unconfirmed = new Set<Pending>();
  #writing: Promise<void> | undefined;

  constructor(
    readonly location: string,
    readonly owner: Owner,
    readonly onError: (error: ReflexError) => void,
  ) {}

  /** Reads what an earlier process left, if any did. `onFailure` hears of its sends that a server refuses. */
  async open(onFailure: (pending: Pending, error: ReflexError) => void) {
    const sends: Pending[] = [];
    const handled: [page: string, bits: Uint8Array][] = [];
    this.#disk = await platform.openDisk(this.location, false);
    for (const [key, value] of (await this.#disk?.entries()) ?? []) {
      const [kind, name] = key.split('/') as [string, string];
      if (kind === 'label') this.#adopt(unpack(Span.of(value)) as Label);
      else if (kind === 'handled') handled.push([name, value]);
      else sends.push(this.#revive(Number(name), value, onFailure));
    }
    if (this.#label !== undefined) {
      this.#reserve(this.lastSeq);
      await this.saved();
    }
    return { sends, handled };
  }

  /** A send has been given this number. */
  numbered(seq: number): void {
    if (seq > this.#reserved - RESERVED_NUMBERS / 2) this.#reserve(seq);
  }

  /** Only a server can say who a token belongs to, so this is known last. */
  checkUser(user: string | undefined): void {
    if (this.#label !== undefined && this.#label.user !== user) throw this.#foreign('another user');
    this.#label = { ...this.owner, user, format: FORMAT, secret: this.secret };
    this.#labelSaved = false;
  }

  keep(pending: Pending): void {
    this.#unconfirmed.add(pending);
    this.#change(sendKey(pending.seq), () => {
      const { route, body, extras } = pending;
      const expiresAt = toSystemTime(pending.expiresAt);
      const stored: StoredSend = { route: route.params, body: body.toBytes(), extras: extras?.toBytes(), expiresAt };
      return pack(stored).toBytes();
    });
  }

  forget(pending: Pending): void {
    if (!this.#unconfirmed.delete(pending)) return;
    const key = sendKey(pending.seq);
    if (!this.#dirty.delete(key)) this.#change(key, undefined);
  }

  /** Records a page of handled ids, or drops it. */
  keepHandled(page: string, bits: Uint8Array | undefined): void {
    this.#change(`handled/${page}`, bits && (() => bits));
  }

  /** Resolves once everything so far is on disk. */
  async saved(): Promise<void> {
    await this.#writing;
    if (this.#dirty.size > 0) await this.#startWriting();
  }

  async close(): Promise<void> {
    await this.saved().catch(this.onError);
    await this.#disk?.close();
  }

  #adopt(label: Label): void {
    if (label.format !== FORMAT) throw this.#foreign('a newer version of reflexmq');
    if (label.key !== this.owner.key) throw this.#foreign(`the key "${label.key}"`);
    if (!label.servers.some((server) => this.owner.servers.includes(server))) {
      throw this.#foreign(`other servers (${label.servers.map(withoutSecrets).join(', ')})`);
    }
    this.#label = label;
    this.secret = label.secret;
    this.lastSeq = Math.max(this.lastSeq, label.reserved ?? ABOVE_UNRESERVED);
  }

  #reserve(after: number): void {
    this.#reserved = after + RESERVED_NUMBERS;
    this.#change('label', this.#encodeLabel);
  }

  readonly #encodeLabel = (): Uint8Array => pack({ ...this.#label, reserved: this.#reserved }).toBytes();

  #revive(seq: number, value: Uint8Array, onFailure: (pending: Pending, error: ReflexError) => void): Pending {
    const { route, body, extras, expiresAt } = unpack(Span.of(value)) as StoredSend;
    const pending: Pending = new Pending(
      seq,
      new OutboundRoute(route),
      Span.of(body),
      () => {},
      (error) => onFailure(pending, error),
    );
    pending.extras = extras && Span.of(extras);
    pending.expiresAt = fromSystemTime(expiresAt);
    this.#unconfirmed.add(pending);
    this.lastSeq = Math.max(this.lastSeq, seq);
    return pending;
  }

  #foreign(whose: string): ReflexError {
    const advice = 'Use another, or empty it with purgeOutbox().';
    return new ReflexError('OUTBOX_FAILED', `the outbox "${this.location}" belongs to ${whose}. ${advice}`);
  }

  #change(key: string, value: (() => Uint8Array) | undefined): void {
    this.#dirty.set(key, value);
    if (this.#writing === undefined) this.#startWriting().catch(this.onError);
  }

  #startWriting(): Promise<void> {
    return (this.#writing ??= this.#write().then(
      () => {
        this.#writing = undefined;
        if (this.#dirty.size > 0) this.#startWriting().catch(this.onError);
      },
      (error: unknown) => {
        this.#writing = undefined;
        throw error instanceof ReflexError ? error : new ReflexError('OUTBOX_FAILED', messageOf(error));
      },
    ));
  }

  /** There was nothing to lock at `open`, so another client may have made it its own since. */
  async #create(): Promise<Disk> {
    const disk = (await platform.openDisk(this.location, true))!;
    try {
      if ((await disk.entries()).length > 0) throw this.#foreign('a client that created it after this one started');
      return disk;
    } catch (error) {
      await disk.close();
      throw error;
    }
  }

  async #write(): Promise<void> {
    await new Promise<void>((resolve) => platform.afterTask(resolve));
    const disk = (this.#disk ??= await this.#create());
    if (await disk.reopen?.()) {
      this.#labelSaved = false;
      for (const pending of this.#unconfirmed) this.keep(pending);
    }
    const batch = this.#dirty;
    this.#dirty = new Map();
    const changes = new Map([...batch].map(([key, value]) => [key, value?.().slice()]));
    if (!this.#labelSaved) changes.set('label', this.#encodeLabel().slice());
    try {
      await disk.write(changes);
      this.#labelSaved = true;
    } catch (error) {
      this.#dirty = new Map([...batch, ...this.#dirty]);
      throw error;
    }
  }
}
