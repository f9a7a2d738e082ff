// The patterns on the SDK, in Node or in a browser.
import { connect as connectSdk } from 'reflexmq';
import { abandon } from '../driver.js';
import { openMany } from '../session.js';

const HOUR_MS = 3_600_000;
const transient = { delivery: 'transient' };

const connect = ({ url, workload, embedded }, options) =>
  embedded ? embedded.connect(options) : connectSdk({ servers: url, token: workload.token, ...options });

/** `receivers` each get a copy, and `workers` compete. */
export function connectReceivers(setup) {
  const { workload, driver, bodies } = setup;
  const { pattern, receivers, workers, concurrency, direct, sessionIdleMs } = workload;
  const { idOf } = bodies;
  // A schema would keep a body on its way through the server.
  const schema = direct ? undefined : bodies.schema;
  return openMany(workers ?? receivers, (number) => {
    const stop = workers ? 0 : number;
    const receive = (body) => void driver.arrived(idOf(body), stop);
    const echo = (body) => {
      driver.arrived(idOf(body), stop);
      return body;
    };
    const order = { schema, concurrency, handler: pattern === 'rpc' ? echo : receive };
    return connect(setup, { name: 'receiver', direct, sessionIdleMs, events: { order } });
  });
}

/** Makes a pattern from `sending(service, setup, lane)`, which gives the function that sends one id. */
const pattern = (sending) => async (setup) => {
  await connectReceivers(setup);
  return async (lane) => sending(await connect(setup), setup, lane);
};

export const oneway = pattern(
  (sender, { bodies: { make } }) =>
    (id) =>
      sender.send('receiver', 'order', make(id), transient),
);

export const fanout = pattern(
  (sender, { bodies: { make } }) =>
    (id) =>
      sender.broadcast('receiver', 'order', make(id), transient),
);

export const durable = pattern(
  (sender, { workload: { keyed }, bodies: { make } }, { confirmed }) =>
    (id) =>
      sender.send('receiver', 'order', make(id), keyed && { idempotencyKey: `order-${id}` }).then(confirmed),
);

export const rpc = pattern((sender, { workload, bodies: { make, idOf } }, lane) => {
  const { to = 'receiver', call = 'request' } = workload;
  const answered = (reply) => lane.answered(idOf(reply));
  const calls = {
    request: (id) => sender.request(to, 'order', make(id)),
    sticky: (id) => sender.request(to, 'order', make(id), { sticky: `session-${id % 16}` }),
    open: (id) => sender.request(to, 'order', make(id), { sticky: `session-${id}` }),
    direct: (id) => sender.request(to, 'order', make(id), { direct: true }),
    submit: (id) => sender.submit(to, 'order', make(id), { keepMs: 10_000 }).then((job) => sender.result(job.id)),
  };
  const ask = calls[call];
  return (id) => ask(id).then(answered);
});

export async function join(setup) {
  const { room, receive, workload } = setup;
  // Chromium delays a page's connections by seconds when many open at once.
  const service = await connect(setup, { connectTimeoutMs: 60_000 });
  await service.join(room, { events: { order: (body) => void receive(body) } });
  const options = workload.stored ? undefined : transient;
  return (body) => service.publish(room, 'order', body, options);
}

/** Resolves to a function that says whether the connection has stayed open. */
export async function member(setup) {
  const { number, schema, receive, workload } = setup;
  const service = await connect(setup, {
    name: `member-${number}-eu`,
    properties: workload.crowd ? { rooms: [`room-${number}`] } : undefined,
    events: { order: { schema, concurrency: workload.concurrency, handler: receive } },
  });
  let open = true;
  service.on('state', ({ is }) => (open &&= is === 'open'));
  return () => open;
}

const profiles = {
  name: (number) => `member-${number}-eu`,
  property: (number) => ({ properties: { rooms: `room-${number}` } }),
};

export const crowd = (setup) => async () => {
  const { workload, bodies } = setup;
  const sender = await connect(setup);
  const profileOf = profiles[workload.by];
  return (id) => sender.send(profileOf(id % workload.crowd), 'order', bodies.make(id), transient);
};

/** A mailbox that is kept from one workload to the next. Its mail is numbered apart from the driver's ids. */
const archive = { filed: 0, taken: new Set(), highestTaken: -1, running: [], awaitingStart: [] };

function noteTaken(number) {
  if (archive.taken.has(number)) abandon(`message ${number} of the backlog was taken twice`);
  archive.taken.add(number);
  archive.highestTaken = Math.max(archive.highestTaken, number);
}

/** A handler that runs until `handleNext` ends it, so that mail leaves no faster than it comes. */
function hold({ id }) {
  noteTaken(id);
  archive.awaitingStart.shift()?.();
  return new Promise((end) => archive.running.push(end));
}

/** Ends the oldest handler, and resolves when another has started. */
function handleNext() {
  archive.running.shift()();
  return new Promise((started) => archive.awaitingStart.push(started));
}

/** Adds to the archive until `backlog` messages wait. */
async function fillArchive(setup) {
  const { schema, make } = setup.bodies;
  const { backlog, call, concurrency } = setup.workload;
  const events = { file: call === 'handled' ? { schema, concurrency, timeoutMs: HOUR_MS, handler: hold } : { schema } };
  const receiver = (archive.receiver ??= await connect(setup, { name: 'archive', events }));
  const sender = (archive.sender ??= await connect(setup));
  const file = () => sender.send('archive', 'file', make(archive.filed++));
  const keepFiling = async () => {
    while (archive.filed - archive.taken.size < backlog) await file();
  };
  await Promise.all(Array.from({ length: 2048 }, keepFiling));
  return { sender, receiver, file };
}

/** Calls on a mailbox whose depth stays the same. */
export async function mailbox(setup) {
  const { sender, receiver, file } = await fillArchive(setup);
  const post = (id, options) => sender.send('archive', 'file', setup.bodies.make(id), options);
  async function take(match) {
    const message = await receiver.get(match);
    await message.ack();
    return message.body.id;
  }
  const calls = {
    async handled(id) {
      await file();
      await handleNext();
      return id;
    },
    async oldest(id) {
      await file();
      noteTaken(await take());
      return id;
    },
    urgent: (id) => post(id, { priority: 9 }).then(() => take()),
    newest: (id) => post(id).then((sent) => take({ id: sent.id })),
  };
  const call = calls[setup.workload.call];
  return ({ answered }) =>
    (id) =>
      call(id).then(answered);
}

export function finish() {
  if (archive.highestTaken !== archive.taken.size - 1) abandon('a message of the backlog was passed over');
}
