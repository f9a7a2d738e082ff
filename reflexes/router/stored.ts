import { createHash } from 'node:crypto';
import type { Storage } from 'reflexmq/reflex';
import type { ServerName } from './orders.js';
import { keyOf, type Route, type RouteMatch } from './routes.js';

interface Entry<Item> {
  item: Item;
  at: number;
}

/** A list with a storage key for each item, since of two servers that each wrote a whole list only one would count. */
class StoredList<Item extends Id, Id = Item> {
  constructor(
    readonly name: string,
    readonly idOf: (id: Id) => string,
  ) {}

  /** Oldest first, and in the same order on every server. */
  read(storage: Storage): Item[] {
    return this.#entries(storage).map(({ item }) => item);
  }

  /** Makes it the newest, whatever this server's clock says. */
  add(storage: Storage, item: Item): Promise<void> {
    const at = Math.max(Date.now(), (this.#entries(storage).at(-1)?.at ?? 0) + 1);
    return storage.set(this.#keyOf(item), { item, at } satisfies Entry<Item>);
  }

  remove(storage: Storage, id: Id): Promise<void> {
    return storage.delete(this.#keyOf(id));
  }

  #entries(storage: Storage): Entry<Item>[] {
    const keys = storage.keys().filter((key) => key.startsWith(`${this.name} `));
    return keys.map((key) => storage.get(key) as Entry<Item>).sort((a, b) => a.at - b.at);
  }

  #keyOf(id: Id): string {
    return `${this.name} ${this.idOf(id)}`;
  }
}

export const storedRoutes = new StoredList<Route, RouteMatch>('routes', keyOf);
export const storedRelays = new StoredList<ServerName>('relays', JSON.stringify);
export const storedSecrets = new StoredList<string>('secret', (secret) =>
  createHash('sha256').update(secret).digest('hex'),
);
