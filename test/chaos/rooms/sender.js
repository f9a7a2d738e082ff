// Publishes until as many stored messages are confirmed as its parent allows.
import { failureOf } from '../history.js';
import { join, record, setup } from '../member.js';
import { pace } from '../pace.js';
import { diceOf } from '../plan.js';
import { rooms } from './cast.js';

const TRANSIENT_SHARE = 0.1;

const { random, pick } = diceOf(setup.seed);
const service = await join();
let sent = 0;

pace(async () => {
  const [room, n] = [pick(rooms), sent++];
  // Nothing is promised of these, but they share their way with the rest.
  if (random() < TRANSIENT_SHARE) service.publish(room, 'typing', n, { delivery: 'transient' }).catch(failureOf);
  record('sent', { n, room });
  try {
    const { position } = await service.publish(room, 'say', { sender: setup.process, n });
    record('confirmed', { n, room, position });
    return true;
  } catch (error) {
    const { code, outcome } = failureOf(error);
    record('refused', { n, code, outcome });
    return false;
  }
});
