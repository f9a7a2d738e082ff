// A member of every room. After a kill it goes on behind the last positions that its earlier processes have recorded.
import { setTimeout as sleep } from 'node:timers/promises';
import { History } from '../history.js';
import { join, record, setup } from '../member.js';
import { rooms } from './cast.js';

const SLOW_EVERY = 500;

function lastPositions() {
  const history = new History(setup.folder);
  for (let earlier = 1; earlier < Number(setup.process.split('.')[1]); earlier++)
    history.follow(`${setup.party}.${earlier}`);
  history.close();
  return new Map(history.records.map(({ room, position }) => [room, position]));
}

const positions = lastPositions();
const service = await join();

async function enter(room) {
  const say = ({ sender, n }, { position }) => {
    record('handled', { room, position, sender, n });
    return n % SLOW_EVERY === 0 ? sleep(5) : undefined;
  };
  const onGap = () => record('gap', { room, position: joined.position });
  const joined = await service.join(room, { after: positions.get(room), events: { say }, onGap });
  record('joined', { room, position: joined.position });
}

/** A first join rejects if its room's partition has no owner for long. */
const enterPatiently = (room) =>
  enter(room).catch((error) => (error.retryable ? enterPatiently(room) : Promise.reject(error)));

await Promise.all(rooms.map(enterPatiently));
