import { totalmem } from 'node:os';
import { getHeapStatistics } from 'node:v8';
import { type Limits, limitTable } from './limits.js';

const MiB = 1024 * 1024;
/** The most that V8 sets aside for new objects. Its limit includes that, though nothing lasting is kept there. */
const NURSERY_BYTES = 48 * MiB;
/** PostgreSQL does not tell its free space, and cannot take even an acknowledgement once that is gone. */
const POSTGRES_STORE_BYTES = 8 * 1024 * MiB;

export interface Machine {
  heapBytes: number;
  /** Of the container, or else of the computer. */
  memoryBytes: number;
}

export function thisMachine(): Machine {
  const heap = getHeapStatistics().heap_size_limit;
  return {
    heapBytes: Math.max(heap - NURSERY_BYTES, heap / 4),
    memoryBytes: Math.min(process.constrainedMemory() || Infinity, totalmem()),
  };
}

/** Each limit's part of `residentBytes`, or for a count the bytes of it that allow for one item. */
const ofResident = {
  memoryBytes: 2,
  idempotencyBytes: 8,
  registrationBytes: 8,
  routeBytes: 8,
  residentMessages: 4096,
  senders: 8192,
  services: 16_384,
  sessions: 8192,
};

/** Each limit's part of the machine's memory. These bytes are outside the heap. */
const ofMemory = { socketBytes: 8, outputBytes: 8, inputBytes: 16, cacheBytes: 32 };

/** Their defaults depend on the machine or the store. The table has the most that each can be. */
export const fittedLimits = ['residentBytes', 'storeBytes', ...Object.keys({ ...ofResident, ...ofMemory })];

/** Adds the limits that are not set, so that together they promise no more than the machine has. */
export function fitLimits(given: Partial<Limits>, isCluster = false, machine = thisMachine()): Limits {
  // The other half of the heap is for garbage, for recovery, and for what the estimates miss.
  const budget = Math.min(limitTable.residentBytes[0], machine.heapBytes / 2, machine.memoryBytes / 4);
  const residentBytes = given.residentBytes ?? Math.floor(budget / MiB) * MiB;
  const limits: Record<string, number> = {};
  for (const [name, [value]] of Object.entries(limitTable)) if (name !== 'frameBytes') limits[name] = value;
  const lower = (parts: Record<string, number>, whole: number) => {
    for (const [name, part] of Object.entries(parts)) limits[name] = Math.min(limits[name]!, Math.ceil(whole / part));
  };
  lower(ofResident, residentBytes);
  lower(ofMemory, machine.memoryBytes);
  if (isCluster) limits.storeBytes = POSTGRES_STORE_BYTES;
  return { ...limits, residentBytes, ...given } as Limits;
}

/** Those of a lone server on this machine. */
export const defaultLimits = fitLimits({});
