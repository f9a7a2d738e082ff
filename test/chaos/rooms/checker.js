// Judges a run with rooms. Its records are:
//
//   sent       { n, room }
//   confirmed  { n, room, position }
//   refused    { n, code, outcome }
//   joined     { room, position }               the first of a party comes before any message
//   handled    { room, position, sender, n }
//   gap        { room, position }               `onGap`, and the position that the room goes on from
//
// All the processes of a party are one member, since each goes on from where the one before had got.
import { countFaults, tally } from '../checker.js';
import { SHORT } from './cast.js';

/** To a client a position is opaque. Its number only proposes an order, which every member's own must then fit. */
const numberIn = (position) => Number(position.slice(position.lastIndexOf('.') + 1));
const idOf = ({ sender, process, n }) => `${sender ?? process}#${n}`;
const ofType = (records, ...types) => records.filter(({ type }) => types.includes(type));

/** For each member and room, its records in order. */
function streamsOf(records) {
  const streams = new Map();
  for (const record of ofType(records, 'joined', 'handled', 'gap')) {
    const name = `${record.party} in ${record.room}`;
    (streams.get(name) ?? streams.set(name, []).get(name)).push(record);
  }
  return streams;
}

/** Confirmed messages behind the last that a member has reached. One that it passed over is a gap. */
export function findUnseen(records) {
  const confirmed = ofType(records, 'confirmed');
  return [...streamsOf(records)].flatMap(([name, stream]) => {
    const reached = stream.reduce((most, { position }) => Math.max(most, numberIn(position)), 0);
    const unseen = confirmed.filter(({ room, position }) => room === stream[0].room && numberIn(position) > reached);
    return unseen.map((record) => `${idOf(record)} for ${name}`);
  });
}

/** Senders and members must all agree on which message has which place. */
function findDisagreements(records) {
  const [idAt, placeOf, found] = [new Map(), new Map(), new Set()];
  for (const record of ofType(records, 'confirmed', 'handled')) {
    const { room, position } = record;
    const [id, place, whole] = [idOf(record), `${room} ${numberIn(position)}`, `${room} ${position}`];
    if (!idAt.has(place)) idAt.set(place, id);
    if (!placeOf.has(id)) placeOf.set(id, whole);
    if (idAt.get(place) !== id) found.add(`${idAt.get(place)} and ${id} at ${place}`);
    else if (placeOf.get(id) !== whole) found.add(`${id} at ${placeOf.get(id)} and ${whole}`);
  }
  return [...found];
}

function checkStream(name, stream, violations) {
  const numbers = new Set(ofType(stream, 'handled').map(({ position }) => numberIn(position)));
  const [seen, lastOfSender] = [new Set(), new Map()];
  let reached = numberIn(stream[0].position);
  for (const record of stream) {
    const { type, room, position, sender, n } = record;
    const number = numberIn(position);
    if (type === 'joined') continue;
    if (type === 'gap') {
      if (room !== SHORT || number <= reached) violations.needlessGap.push(`${name} at ${number}`);
    } else {
      const label = `${idOf(record)} for ${name}`;
      if (seen.has(idOf(record))) violations.repeated.push(label);
      else if (number <= reached || n < lastOfSender.get(sender)) violations.outOfOrder.push(label);
      for (let passed = reached + 1; passed < number; passed++)
        if (!numbers.has(passed)) violations.silentGap.push(`${name} at ${passed}`);
      seen.add(idOf(record));
      lastOfSender.set(sender, Math.max(n, lastOfSender.get(sender) ?? 0));
    }
    reached = Math.max(reached, number);
  }
}

export function checkRooms(records) {
  const [sent, handled, refused] = ['sent', 'handled', 'refused'].map((type) => ofType(records, type));
  const mayBeSeen = new Set(sent.map(idOf));
  for (const record of refused) if (record.outcome === 'refused') mayBeSeen.delete(idOf(record));
  const violations = {
    lost: findUnseen(records),
    silentGap: [],
    needlessGap: [],
    repeated: [],
    outOfOrder: [],
    disagreed: findDisagreements(records),
    neverSent: [...new Set(handled.map(idOf))].filter((id) => !mayBeSeen.has(id)),
  };
  for (const [name, stream] of streamsOf(records)) checkStream(name, stream, violations);
  return {
    ok: Object.values(violations).every((found) => found.length === 0),
    violations,
    faults: countFaults(records),
    sent: sent.length,
    confirmed: ofType(records, 'confirmed').length,
    handled: handled.length,
    refused: tally(refused.map(({ code }) => code)),
    gaps: ofType(records, 'gap').length,
  };
}
