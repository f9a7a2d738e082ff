import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';

/** About the bytes of heap that each thing takes, with its entries in tables. Measured on Node 20, after a restart. */
export const FOOTPRINT = {
  message: 230,
  details: 200,
  headers: 320,
  /** The objects around a body that is in memory. */
  body: 250,
  copy: 100,
  orderKey: 500,
  timer: 150,
  /** The sets of a seed, of several copies or of a forward. */
  group: 400,
  deadLetter: 250,
  route: 900,
  address: 1200,
  run: 2500,
  lane: 1000,
  service: 3500,
  session: 1000,
};

/** A character may take two bytes, and most texts are also part of some key. */
const TEXT_BYTES = 3;

/** Without its copies, and the bytes of its body and headers. */
export function footprintOf({ route, details }: Message): number {
  let bytes = FOOTPRINT.message + (route.stored ? 0 : FOOTPRINT.body);
  if (route.copies !== 1 || details?.forward !== undefined) bytes += FOOTPRINT.group;
  if (details === undefined) return bytes;
  if (details.headers !== undefined) bytes += FOOTPRINT.headers;
  if (details.dueAt !== 0) bytes += FOOTPRINT.timer;
  if (details.expiresAt !== 0) bytes += FOOTPRINT.timer;
  return bytes + FOOTPRINT.details + TEXT_BYTES * (details.sticky?.length ?? 0);
}

export function copyFootprintOf({ details }: Message): number {
  const orderKey = details?.orderKey;
  return FOOTPRINT.copy + (orderKey === undefined ? 0 : FOOTPRINT.orderKey + TEXT_BYTES * orderKey.length);
}

export function routeFootprintOf({ addressee }: Route): number {
  return FOOTPRINT.route + TEXT_BYTES * addressee.length;
}

export function headerBytesOf({ details }: Message): number {
  return details?.headers?.length ?? 0;
}
