// The clients' side of a measurement, in Node or in a page.
//
// A module in clients/ has a function for each pattern. It connects the receivers and resolves to a function that
// connects one sender, which in turn resolves to the function that sends one id. Its `member` connects one of a crowd,
// and its `join` connects a member of a room and resolves to the function that publishes a body there.
import { bodiesOf, orders } from './bodies.js';
import { abandon, Driver } from './driver.js';

const CONNECTING_AT_ONCE = 50;

/** Resolves to the results of `open(n)` for each n below `count`. */
export async function openMany(count, open) {
  const opened = [];
  while (opened.length < count) {
    const length = Math.min(CONNECTING_AT_ONCE, count - opened.length);
    opened.push(...(await Promise.all(Array.from({ length }, async (_, n) => open(opened.length + n)))));
  }
  return opened;
}

/** Many senders that each have one message under way: the one that has its answer sends the next. */
async function oneAtATime(count, connectSender, driver) {
  const free = await openMany(count, async (number) => {
    const freeing = (report) => (id) => {
      free.push(send);
      report(id);
    };
    const send = await connectSender({
      number,
      answered: freeing(driver.answered),
      confirmed: freeing(driver.confirmed),
    });
    return send;
  });
  return (id) => free.pop()(id);
}

/** The next message goes to the room that has been without one for longest. */
async function inRooms(join, { urls, workload, driver, bodies: { make, idOf } }) {
  const { rooms, receivers, speakers, inFlight } = workload;
  const roomOf = new Map();
  const members = await openMany(rooms * receivers, (number) => {
    const [room, stop] = [Math.floor(number / receivers), number % receivers];
    const receive = (body) => driver.arrived(idOf(body), stop);
    return join({ url: urls[number % urls.length], workload, room: `room-${room}`, receive });
  });
  const free = Array.from({ length: Math.max(rooms, inFlight) }, (_, n) => n % rooms);
  let [taken, freed] = [0, 0];
  driver.onCompleted = (id) => {
    free[freed++ % free.length] = roomOf.get(id);
    roomOf.delete(id);
  };
  return (id) => {
    const turn = Math.floor(taken / free.length) % speakers;
    const room = free[taken++ % free.length];
    roomOf.set(id, room);
    members[room * receivers + turn](make(id));
  };
}

/** The commands that measure.js gives. A crowd outlives a workload, so that the next can add to it. */
export function createSession(patterns, place) {
  const crowd = [];
  let driver, crowdSize;

  function open({ connections }) {
    const first = crowd.length;
    return openMany(connections - first, async (offset) => {
      const number = first + offset;
      const receive = ({ id }) =>
        id % crowdSize === number ? driver.arrived(id, 0) : abandon(`id ${id} went to member ${number}`);
      crowd.push(await patterns.member({ ...place, number, schema: orders.schema, receive }));
    }).then(() => ({}));
  }

  return {
    open,

    async prepare({ workload = place.workload }) {
      driver = new Driver(workload);
      crowdSize = workload.crowd;
      if (workload.crowd) await open({ connections: workload.crowd });
      const setup = { ...place, workload, driver, bodies: bodiesOf(workload) };
      if (workload.pattern === 'rooms') {
        driver.send = await inRooms(patterns.join, setup);
        return {};
      }
      const connectSender = await patterns[workload.pattern](setup);
      driver.send = await (workload.ownConnections
        ? oneAtATime(workload.inFlight, connectSender, driver)
        : connectSender({ number: 0, answered: driver.answered, confirmed: driver.confirmed }));
      return {};
    },

    run: ({ durationMs, rate }) => (rate ? driver.runAt(rate, durationMs) : driver.run(durationMs)),

    /** Leaves time for a duplicate of the last messages, and makes sure that the crowd is still there. */
    async finish() {
      await new Promise((resolve) => setTimeout(resolve, 100));
      const dropped = crowd.filter((isOpen) => !isOpen()).length;
      if (dropped > 0) abandon(`${dropped} connections were dropped`);
      await patterns.finish?.();
      return {};
    },
  };
}
