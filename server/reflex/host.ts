import type { LoadError, ReflexStatus } from '../../sdk/protocol/admin.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { sameItems } from '../base/same-items.js';
import type { ReflexesConfig, ServerConfig } from '../config/types.js';
import type { Quota } from '../core/model/quota.js';
import type { Service } from '../core/model/service.js';
import type { Registry } from '../core/registry/registry.js';
import { ServerStats } from '../core/stats.js';
import type { Broker } from '../operations/broker.js';
import { connectionOf } from '../operations/connection.js';
import { Connections } from '../operations/connections.js';
import { Feeds } from '../rooms/feeds.js';
import type { CodedJournal, RowCodec } from '../store/coded.js';
import { dialInProcess } from '../transport/in-process.js';
import { Access } from './chain/access.js';
import type { Exposure } from './chain/authentication.js';
import type { Chain, Tap } from './chain/chain.js';
import { Generation } from './chain/generation.js';
import { RoomInspection } from './chain/inspection.js';
import { Observers } from './chain/observers.js';
import { codecsOf } from './codecs.js';
import { type Directory, localDirectory } from './context/directory.js';
import { LocalServices } from './context/local-services.js';
import { Senders } from './context/senders.js';
import type { Storages } from './context/storage.js';
import { Preparer } from './preparer.js';
import type { Reflex } from './reflex.js';
import { stopWatchingIfIdle } from './uncaught.js';
import { Watcher } from './watcher.js';

/** A folder with a reflexes.json, or a list given in code. */
export type ReflexSource = string | ReflexesConfig;

export interface HostOptions {
  /** The one that clients connect to. */
  readonly broker: Broker;
  /** Where `storages` writes, which needs the reflexes' codecs. */
  readonly journal: CodedJournal;
  readonly storages: Storages;
  /** Says who holds a name. Absent in a cluster, where a partition does. */
  readonly allServices: Registry | undefined;
  /** Tells this server's instance of a reflex's service from those of other servers. */
  readonly serviceSuffix: string;
  /** Whether this server does what only one of a cluster should. */
  readonly isLeader: () => boolean;
}

/** Keeps the chain current. A reload prepares the new one aside, swaps it in at once, and retires the old. */
export class Host implements Chain {
  readonly broker: Broker;
  tap: Tap | undefined = undefined;
  generation = new Generation([]);
  directory: Directory;
  /** Why the last reload failed, until one succeeds. */
  loadError: LoadError | undefined;
  readonly stats = new ServerStats();
  readonly access: Access;
  readonly observers: Observers;
  readonly connections: Connections;
  readonly storages: Storages;
  readonly isLeader: () => boolean;
  readonly services: LocalServices;
  readonly senders = new Senders((reflex) => dialInProcess(this.connections, reflex));
  readonly #preparer = new Preparer(this);
  readonly #watcher = new Watcher(
    () => void this.reload(),
    (error) => this.broker.log.error({ reason: messageOf(error) }, 'reflexes cannot be watched'),
  );
  readonly #brokers = new Map<Broker, CodedJournal>();
  #codecs: readonly RowCodec[] = [];
  #first: Reflex[] = [];
  #reloading = Promise.resolve();
  #reloadQueued = false;
  #closed = false;

  constructor(
    { broker, journal, storages, allServices, serviceSuffix, isLeader }: HostOptions,
    readonly config: ServerConfig,
    readonly source: ReflexSource,
    readonly exposure: Exposure,
  ) {
    this.broker = broker;
    this.storages = storages;
    this.isLeader = isLeader;
    this.access = new Access(this, exposure, allServices);
    this.directory = localDirectory(broker, this.access);
    this.#brokers.set(broker, journal);
    this.services = new LocalServices((reflex) => dialInProcess(this.connections, reflex), serviceSuffix);
    this.observers = new Observers(this, broker);
    this.connections = new Connections(broker, this.access, this.observers, config);
    this.connections.feeds = new Feeds(broker, new RoomInspection(this));
  }

  /** Makes the chain that of one more partition. Throws if its stored mail needs a codec that the chain lacks. */
  adopt(broker: Broker, journal: CodedJournal): void {
    journal.use(this.#codecs);
    broker.policyChanged(this.#quotas);
    this.#brokers.set(broker, journal);
  }

  disown(broker: Broker): void {
    this.#brokers.delete(broker);
  }

  /** Sets the first chain up, before recovery, which may need its codecs. Throws what keeps it from loading. */
  async load(): Promise<readonly Reflex[]> {
    await this.storages.load();
    return (this.#first = await this.#preparer.prepare((reflexes) => this.#accept(reflexes)));
  }

  async start(): Promise<void> {
    await this.#swap(this.#first.splice(0));
    await this.#watcher.watch(this.#preparer.inputs);
  }

  /** Resolves once what is on disk now is live, or has been reported as broken. */
  reload(): Promise<void> {
    if (this.#reloadQueued || this.#closed) return this.#reloading;
    this.#reloadQueued = true;
    return (this.#reloading = this.#reloading.then(() => this.#reload()));
  }

  status(): ReflexStatus[] {
    return this.generation.reflexes.map((reflex) => reflex.status());
  }

  /** Whether it is the local service of a reflex that says its handlers are not worth waiting for. */
  isStuck({ id }: Service): boolean {
    // It is one of this server's only if it is connected here.
    const owner = connectionOf(this.broker.registry.services.get(id))?.peer.reflex;
    return this.generation.reflexes.some((reflex) => reflex.name === owner && reflex.isStuck());
  }

  /** Ends reloading, every connection, and the reflexes, while they can still store. The last commit needs the codecs. */
  async stop(): Promise<void> {
    this.#closed = true;
    await this.#watcher.close();
    await this.#reloading;
    await Promise.all([this.services.stop(), this.senders.stop()]);
    this.connections.close();
    this.observers.flush();
    await this.#disposeOf(({ hooks }) => hooks.codec === undefined);
  }

  async dispose(): Promise<void> {
    await this.#disposeOf(() => true);
    stopWatchingIfIdle();
  }

  async #disposeOf(which: (reflex: Reflex) => boolean): Promise<void> {
    await Promise.all([...this.#preparer.undisposed].filter(which).map((reflex) => reflex.dispose()));
  }

  async #reload(): Promise<void> {
    const { log } = this.broker;
    this.#reloadQueued = false;
    try {
      const changed = await this.#swap(await this.#preparer.prepare((reflexes) => this.#accept(reflexes)));
      if (changed || this.loadError !== undefined)
        log.info({ reflexes: this.generation.reflexes.map(({ name }) => name) }, 'reflexes reloaded');
      this.loadError = undefined;
    } catch (error) {
      const reason = messageOf(error);
      if (reason !== this.loadError?.message)
        log.error({ reason }, 'reflexes not reloaded: the last good chain keeps running');
      this.loadError = loadErrorOf(reason);
    }
    await this.#watcher.watch(this.#preparer.inputs);
  }

  #accept(reflexes: Reflex[]): void {
    const { exposed, allowAnonymous } = this.exposure;
    if (exposed && !allowAnonymous && !reflexes.some(({ hooks }) => hooks.onConnect !== undefined)) {
      const advice =
        'List "access" or another reflex with an onConnect hook in reflexes.json, or set "allowAnonymous": true in server.json.';
      throw new ReflexError(
        'INVALID_CONFIG',
        `other machines could reach this server, and no reflex authenticates them. ${advice}`,
      );
    }
    // Last, since it takes effect.
    const codecs = codecsOf(reflexes);
    for (const journal of this.#brokers.values()) journal.check(codecs);
    for (const journal of this.#brokers.values()) journal.use(codecs);
    this.#codecs = codecs;
  }

  get #quotas(): Quota[] {
    return this.generation.reflexes.flatMap((reflex) => reflex.hooks.quotas ?? []);
  }

  async #swap(reflexes: Reflex[]): Promise<boolean> {
    const old = this.generation;
    if (sameItems(old.reflexes, reflexes)) return false;
    const { with: hooks } = (this.generation = new Generation(reflexes));
    for (const reflex of reflexes) reflex.goLive();
    const updating = this.services.update(reflexes);
    this.connections.compressAbove(Math.min(...reflexes.map((reflex) => reflex.hooks.compressFramesAbove ?? Infinity)));
    for (const broker of this.#brokers.keys()) broker.policyChanged(this.#quotas);
    const accessChanged = (['onConnect', 'authorize', 'onRegister'] as const).some(
      (hook) => !sameItems(old.with[hook], hooks[hook]),
    );
    if (accessChanged) void this.connections.recheck();
    old.release();
    await updating;
    return true;
  }
}

function loadErrorOf(message: string): LoadError {
  const [, file, line] = /^(.+?):(\d+)(?::\d+)?: /.exec(message) ?? [];
  return { message, ...(file !== undefined && { file, line: Number(line) }), at: Date.now() };
}
