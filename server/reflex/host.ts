import { join } from 'node:path';
import { type Failure, messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { readReflexesConfig } from '../config/reflexes.js';
import type { ReflexesConfig, ServerConfig } from '../config/types.js';
import type { Copy, Message } from '../core/message.js';
import type { Partition } from '../core/partition.js';
import type { DeliveryVerdict, Eventually, Policy } from '../core/policy.js';
import type { Service } from '../core/service.js';
import { Connections } from '../operations/connections.js';
import { dialInProcess } from '../transport/in-process.js';
import { Access, type Exposure } from './access.js';
import { Generation } from './generation.js';
import { inspect } from './inspection.js';
import { BuildError, bundleReflex, listReflexFiles } from './loader.js';
import { LocalServices } from './local-services.js';
import { Reflex } from './reflex.js';
import { screen } from './screening.js';
import { setUp } from './setup.js';
import { Watcher } from './watcher.js';

/** A folder with a reflexes.json, or a list given in code. */
export type ReflexSource = string | ReflexesConfig;

/** Keeps the chain current. A reload prepares the new one aside, swaps it in at once, and retires the old. */
export class Host implements Policy {
  generation = new Generation([]);
  readonly access: Access;
  readonly connections: Connections;
  readonly #services = new LocalServices((reflex) => dialInProcess(this.connections, reflex));
  readonly #watcher = new Watcher(
    () => void this.reload(),
    (error) => this.core.log.error({ reason: messageOf(error) }, 'reflexes cannot be watched'),
  );
  readonly #states = new Map<string, Record<string, unknown>>();
  /** The files that the running chain and the last attempt at a new one are made of. */
  #watched: string[] = [];
  #knownFiles: Set<string> | undefined;
  #fileFound = false;
  #lastProblem: string | undefined;
  #reloading = Promise.resolve();
  #reloadQueued = false;
  #closed = false;

  constructor(
    readonly core: Partition,
    readonly config: ServerConfig,
    readonly source: ReflexSource,
    readonly exposure: Exposure,
  ) {
    this.access = new Access(this, exposure, core.registry);
    this.connections = new Connections(core, this.access, config);
  }

  screen(message: Message): Eventually<Failure | undefined> {
    return screen(message, this.generation, this.access, this.core);
  }

  inspect(copy: Copy, service: Service): Eventually<DeliveryVerdict> {
    return this.generation.with.onDeliver.length === 0
      ? undefined
      : inspect(copy, service, this.generation, this.core.limits);
  }

  /** Throws what keeps the first chain from loading. */
  async start(): Promise<void> {
    await this.#swap(await this.#prepare());
    await this.#watcher.watch(this.#watched);
  }

  /** Resolves once what is on disk now is live, or has been reported as broken. */
  reload(): Promise<void> {
    if (this.#reloadQueued || this.#closed) return this.#reloading;
    this.#reloadQueued = true;
    return (this.#reloading = this.#reloading.then(() => this.#reload()));
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#watcher.close();
    await this.#reloading;
    this.#services.stop();
    this.connections.close();
    this.generation.abandon();
    await Promise.all(this.generation.reflexes.map((reflex) => reflex.dispose()));
  }

  async #reload(): Promise<void> {
    const { log } = this.core;
    this.#reloadQueued = false;
    try {
      const changed = await this.#swap(await this.#prepare());
      if (changed || this.#lastProblem !== undefined)
        log.info({ reflexes: this.generation.reflexes.map(({ name }) => name) }, 'reflexes reloaded');
      this.#lastProblem = undefined;
    } catch (error) {
      const reason = messageOf(error);
      if (reason !== this.#lastProblem)
        log.error({ reason }, 'reflexes not reloaded: the last good chain keeps running');
      this.#lastProblem = reason;
    }
    await this.#watcher.watch(this.#watched);
  }

  async #prepare(): Promise<Reflex[]> {
    const { core, source } = this;
    const file = typeof source === 'string' ? join(source, 'reflexes.json') : undefined;
    const listed = typeof source === 'string' ? await this.#read(source, file!) : source;
    const running = this.generation.reflexes;
    const bundles = (reflexes: readonly Reflex[]) =>
      reflexes.flatMap(({ bundle }) => (bundle.trusted ? [] : bundle.inputs));
    this.#watched =
      file === undefined && listed.reflexes.length === 0
        ? []
        : [file ?? listed.directory, listed.directory, ...bundles(running)];
    await this.#mentionUnlisted(listed);

    const reflexes: Reflex[] = [];
    try {
      for (const [index, entry] of listed.reflexes.entries()) {
        if (entry.enabled === false || entry.roles?.includes(this.config.role) === false) continue;
        const bundle = await bundleReflex(entry.use, listed.directory);
        const same = running.find(
          (one) => one.bundle.digest === bundle.digest && JSON.stringify(one.entry) === JSON.stringify(entry),
        );
        const reflex = same ?? new Reflex(entry, bundle, core.log.child({ reflex: entry.name ?? entry.use }));
        if (!bundle.trusted) this.#watched.push(...bundle.inputs);
        if (same === undefined)
          await setUp(
            reflex,
            this.#contextOf(reflex),
            (path) => listed.locate(['reflexes', index, 'options', ...path]),
            core.limits,
          );
        reflexes.push(reflex);
      }
      this.#refuseIfOpen(reflexes);
      return reflexes;
    } catch (error) {
      if (error instanceof BuildError) this.#watched.push(...error.inputs);
      await Promise.all(reflexes.filter((reflex) => !running.includes(reflex)).map((reflex) => reflex.dispose()));
      throw error;
    }
  }

  async #swap(reflexes: Reflex[]): Promise<boolean> {
    const old = this.generation;
    if (isSame(old.reflexes, reflexes)) return false;
    const { with: hooks } = (this.generation = new Generation(reflexes));
    const updating = this.#services.update(reflexes);
    const accessChanged = (['onConnect', 'authorize', 'onRegister'] as const).some(
      (hook) => !isSame(old.with[hook], hooks[hook]),
    );
    old.release();
    if (accessChanged) void this.connections.recheck();
    this.core.holdback.retry();
    await updating;
    return true;
  }

  /** Some editors and deploys remove a file before they write it, which must not switch every filter off. */
  async #read(folder: string, file: string): Promise<ReflexesConfig> {
    const listed = await readReflexesConfig(folder);
    if (this.#fileFound && !listed.found)
      throw new ReflexError('INVALID_CONFIG', `${file} is gone. To run no reflexes, empty its list.`);
    this.#fileFound = listed.found;
    return listed;
  }

  #refuseIfOpen(reflexes: Reflex[]): void {
    if (
      !this.exposure.exposed ||
      this.exposure.allowAnonymous ||
      reflexes.some(({ hooks }) => hooks.onConnect !== undefined)
    )
      return;
    const advice =
      'List a reflex with an onConnect hook in reflexes.json, or set "allowAnonymous": true in server.json.';
    throw new ReflexError(
      'INVALID_CONFIG',
      `other machines could reach this server, and no reflex authenticates them. ${advice}`,
    );
  }

  #contextOf({ name, log, abort }: Reflex) {
    const state = this.#states.get(name) ?? {};
    this.#states.set(name, state);
    return { log, state, server: { name: this.config.name, role: this.config.role }, signal: abort.signal };
  }

  async #mentionUnlisted({ directory, reflexes }: ReflexesConfig): Promise<void> {
    const files = await listReflexFiles(directory);
    for (const use of this.#knownFiles === undefined ? [] : files) {
      if (this.#knownFiles!.has(use) || reflexes.some((entry) => entry.use === use)) continue;
      this.core.log.info(
        { entry: { use } },
        `to run the reflex "${use}", add ${JSON.stringify({ use })} to reflexes.json`,
      );
    }
    this.#knownFiles = new Set(files);
  }
}

function isSame(a: readonly Reflex[], b: readonly Reflex[]): boolean {
  return a.length === b.length && a.every((reflex, index) => reflex === b[index]);
}
