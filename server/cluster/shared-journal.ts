import type { Storages } from '../reflex/context/storage.js';
import type { Change, Journal, Ownership, Table } from '../store/journal.js';
import type { Database, SharedVersion } from '../store/postgres/index.js';

/** An edge's journal. Only the reflexes' storage is kept, in rows that all servers share; its mail is the partitions'. */
export class SharedJournal implements Journal {
  #version: SharedVersion = 0;
  #polling = false;

  constructor(readonly database: Database) {}

  async acquire(): Promise<Ownership> {
    return { epoch: 0, storeId: this.database.storeId };
  }

  async load(table: Table, visit: (key: string, value: Uint8Array) => void): Promise<void> {
    if (table !== 'storage') return;
    const { version, rows } = await this.database.shared.changes(0);
    this.#version = version;
    for (const [key, value] of rows) if (value !== undefined) visit(key, value);
  }

  async scan(): Promise<never[]> {
    return [];
  }

  async read(): Promise<never[]> {
    return [];
  }

  async readBodies(): Promise<never[]> {
    return [];
  }

  async commit(batch: readonly Change[]): Promise<void> {
    const rows = batch.filter(({ table }) => table === 'storage');
    if (rows.length > 0) await this.database.shared.write(rows.map(({ key, value }) => [key, value]));
  }

  async room(): Promise<number> {
    return Infinity;
  }

  close(): Promise<void> {
    return this.database.close();
  }

  /** Brings in what other servers have stored. A failure is left to the next time, and to the lease to report. */
  async poll(storages: Storages): Promise<void> {
    if (this.#polling) return;
    this.#polling = true;
    const since = storages.writes;
    const changes = await this.database.shared.changes(this.#version).catch(() => undefined);
    this.#polling = false;
    if (changes !== undefined && storages.merge(changes.rows, changes.complete, since)) this.#version = changes.version;
  }
}
