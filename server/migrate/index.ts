import { Placement } from '../cluster/placement.js';
import type { Quota } from '../core/model/quota.js';
import { Copier, type OnProgress } from './copier.js';
import { LaneMerger } from './lanes.js';
import { merge } from './merge.js';
import { copyRooms } from './rooms.js';
import { split } from './split.js';
import { createCluster, createFolder, openCluster, openFolder, type SourceStore, type TargetStore } from './stores.js';

export interface Migration {
  /** One is a folder, and the other a postgres:// URL. */
  from: string;
  to: string;
  /** Of the cluster that is made. */
  partitions: number;
  quotas: readonly Quota[];
  /** `limits.sendWindow` of the cluster that is left. */
  sendWindow: number;
  onProgress?: OnProgress;
}

export interface Migrated {
  /** With no password. */
  from: string;
  to: string;
  messages: number;
  rows: number;
  checksum: string;
}

export const isUrl = (store: string): boolean => store.includes('://');

/** Copies a store that no server is using into a new one of the other kind, which exists only once it is verified. */
export async function migrateStore(migration: Migration): Promise<Migrated> {
  const { from, to, partitions, quotas, sendWindow, onProgress = () => {} } = migration;
  const source: SourceStore = await (isUrl(from) ? openCluster(from) : openFolder(from));
  let target: TargetStore | undefined;
  try {
    target = await (isUrl(to) ? createCluster(to, source.storeId, partitions) : createFolder(to, source.storeId));
    const copier = new Copier(target, onProgress);
    const placement = new Placement(isUrl(to) ? partitions : 1, quotas);
    const messages = await (isUrl(to)
      ? split(source.partitions[0]!, placement, copier)
      : merge(source.partitions, new LaneMerger(sendWindow), copier));
    await copyRooms(source.partitions, (room) => placement.ofRoom(room), copier);
    for (const row of await source.shared.rows('storage')) await copier.put(['shared'], 'storage', row);
    await copier.verify(messages);
    await target.publish();
    const { rows, checksum } = copier.written;
    return { from: source.label, to: target.label, messages, rows, checksum };
  } finally {
    await Promise.all([target?.close(), source.close()]);
  }
}
