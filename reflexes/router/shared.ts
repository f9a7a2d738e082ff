import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import type { Storage } from 'reflexmq/reflex';
import { ServerConnection } from './server-connection.js';
import type { Location } from './locate.js';
import type { ServerName } from './orders.js';
import type { Route } from './routes.js';
import { storedRelays, storedRoutes, storedSecrets } from './stored.js';

/** What links need of the version that is live. */
export interface LinkSettings {
  token: string | undefined;
  locate(server: ServerName): Promise<Location>;
  onProblem(server: ServerName, reason: string): void;
}

/** What the router's versions share, since a retiring one may still be relaying mail or changing the routes. */
export class Shared {
  /** The routes made at run time, newest first. */
  added: Route[] = [];
  /** The servers that have a relay, oldest first. One outlasts its routes, for the mail that still waits. */
  relays: ServerName[] = [];
  /** Oldest first. Servers of a cluster that start together each mint one, and any of those may be on waiting mail. */
  secrets: string[] = [];
  /** Emits `read` each time these have been read from storage. */
  readonly changes = new EventEmitter().setMaxListeners(0);
  /** Whether the first version has stored its state. */
  started = false;
  readonly #minted = randomBytes(32).toString('base64');
  #versions = 0;
  #changing: Promise<unknown> = Promise.resolve();
  readonly #links = new Map<ServerName, ServerConnection>();

  constructor(
    storage: Storage,
    public settings: LinkSettings,
  ) {
    this.read(storage);
  }

  /** The one to seal with, on which all servers come to agree. */
  get secret(): string {
    return this.secrets[0]!;
  }

  read(storage: Storage): void {
    const secrets = storedSecrets.read(storage);
    this.added = storedRoutes.read(storage).reverse();
    this.relays = storedRelays.read(storage);
    this.secrets = secrets.length > 0 ? secrets : [this.#minted];
    this.changes.emit('read');
  }

  /** Changes go one at a time. */
  inTurn<T>(change: () => Promise<T>): Promise<T> {
    return (this.#changing = this.#changing.then(change, change));
  }

  linkTo(server: ServerName): ServerConnection {
    if (!this.#links.has(server)) {
      const link = new ServerConnection({
        locate: () => this.settings.locate(server),
        token: () => this.settings.token,
        onProblem: (reason) => this.settings.onProblem(server, reason),
      });
      this.#links.set(server, link);
    }
    return this.#links.get(server)!;
  }

  unlink(server: ServerName): void {
    this.#links.get(server)?.close();
    this.#links.delete(server);
  }

  /** Whether all the mail under way waits for links that are down. */
  isStuck(): boolean {
    const busy = [...this.#links.values()].filter((link) => link.isBusy);
    return busy.length > 0 && busy.every((link) => link.isDown);
  }

  hold(): void {
    this.#versions++;
  }

  release(): void {
    if (--this.#versions === 0) for (const server of this.#links.keys()) this.unlink(server);
  }
}
