// The patterns on the SDK, in Node or in a browser.
import { connect as connectSdk } from 'reflexmq';
import { abandon } from '../driver.js';
import { openMany } from '../session.js';

const HOUR_MS = 3_600_000;
const transient = { delivery: 'transient' };

const connect = ({ url, workload, embedded }, options) =>
  embedded ? embedded.connect(options) : connectSdk({ servers: url, token: workload.token, ...options });

/** Whether a worker is in a room. */
const memberships = {
  all: () => true,
  most: (worker, room, rooms) => room !== worker % (rooms + 1),
  half: (worker, room, rooms) => Math.sin((worker * rooms + room) ** 2) > 0,
};

function declarationOf({ workload, bodies }, number, handler) {
  const { concurrency, direct, ownSchemas, rooms, members = 'all', machines, maxSessions, sessionIdleMs } = workload;
  // A schema would keep a body on its way through the server.
  const common = direct ? undefined : bodies.schema;
  const schema = ownSchemas ? { ...common, maxProperties: 100 + number } : common;
  const isIn = (room) => memberships[members](number, room, rooms);
  return {
    name: 'receiver',
    machine: machines && `machine-${number % machines}`,
    properties: rooms && { rooms: Array.from({ length: rooms }, (_, room) => room).filter(isIn) },
    direct,
    maxSessions,
    sessionIdleMs,
    events: { order: { schema, concurrency, handler }, ...(maxSessions && { visit: { handler() {} } }) },
  };
}

/** The header that a worker asks for, and the one that its mail has. */
const sortings = {
  value: { wanted: (worker) => worker, sent: (worker) => worker },
  pattern: { wanted: (worker) => `${worker}/*`, sent: (worker, id) => `${worker}/${id}` },
  patterns: { wanted: (worker) => `${worker}/*/eu/*`, sent: (worker, id) => `${worker}/${id}/eu/${id}` },
};

/** `receivers` each get a copy, and `workers` compete, perhaps beside `warm` ones that are away. */
export async function connectReceivers(setup) {
  const { workload, driver, bodies } = setup;
  const { pattern, receivers, workers, warm = 0, pulling, sorted, copies } = workload;
  const { idOf } = bodies;
  const open = (number, handler, key) => connect(setup, { ...declarationOf(setup, number, handler), key });
  const copiesSeen = [];
  const receiveCopy = ({ id }) => void driver.arrived(id, (copiesSeen[id] = (copiesSeen[id] ?? 0) + 1) - 1);
  await openMany(warm, async (number) => (await open(number, () => {}, `away-${number}`)).close());
  return openMany(workers ?? receivers, (number) => {
    const stop = workers ? 0 : number;
    const receive = (body) => void driver.arrived(idOf(body), stop);
    const echo = (body) => {
      driver.arrived(idOf(body), stop);
      return body;
    };
    const match = sorted ? { headers: { worker: sortings[sorted].wanted(number) } } : {};
    if (pulling) return open(number).then((service) => void keepGetting(service, match, receive));
    return open(number, copies ? receiveCopy : pattern === 'rpc' ? echo : receive);
  });
}

async function keepGetting(service, match, receive) {
  for (;;) {
    const message = await service.get(match, { timeoutMs: HOUR_MS });
    await message.ack();
    receive(message.body);
  }
}

/** Makes a pattern from `sending(service, setup, lane)`, which gives the function that sends one id. */
const pattern = (sending) => async (setup) => {
  await connectReceivers(setup);
  return async (lane) =>
    sending(await connect(setup, { machine: setup.workload.machines && 'machine-0' }), setup, lane);
};

export const oneway = pattern((sender, { workload: { copies, sorted, workers }, bodies: { make } }) => {
  const headersOf = (id) => ({ worker: sortings[sorted].sent(id % workers, id) });
  if (sorted) return (id) => sender.send('receiver', 'order', make(id), { ...transient, headers: headersOf(id) });
  const options = copies ? { ...transient, copies } : transient;
  return (id) => sender.send('receiver', 'order', make(id), options);
});

export const fanout = pattern(
  (sender, { bodies: { make } }) =>
    (id) =>
      sender.broadcast('receiver', 'order', make(id), transient),
);

export const durable = (setup) => (setup.workload.backlog ? pastHeldMail(setup) : plainDurable(setup));

const plainDurable = pattern(
  (sender, { workload: { keyed }, bodies: { make } }, { confirmed }) =>
    (id) =>
      sender.send('receiver', 'order', make(id), keyed && { idempotencyKey: `order-${id}` }).then(confirmed),
);

const roomOf = (rooms) => ({ properties: { rooms } });

/** Takes every place for a session, and leaves a new session waiting in each room. */
async function fillSessions(sender, { maxSessions, rooms }) {
  const visit = (to, sticky) => sender.send(to, 'visit', null, { sticky });
  await Promise.all(Array.from({ length: maxSessions }, (_, n) => visit('receiver', `session-${n}`)));
  await Promise.all(Array.from({ length: rooms }, (_, n) => visit(roomOf(n), 'waiting')));
}

/** Services of the receiver's name, each with a message that it does not ask for. */
const openMailboxes = (sender, setup) =>
  openMany(setup.workload.mailboxes, async () => {
    const { id } = await connect(setup, { name: 'receiver', events: { note: {} } });
    await sender.send({ id }, 'note', null);
  });

export const rpc = pattern(async (sender, setup, lane) => {
  const { workload } = setup;
  const { make, idOf } = setup.bodies;
  if (workload.maxSessions) await fillSessions(sender, workload);
  if (workload.mailboxes) await openMailboxes(sender, setup);
  const { to = 'receiver', call = 'request' } = workload;
  const answered = (reply) => lane.answered(idOf(reply));
  const calls = {
    request: (id) => sender.request(to, 'order', make(id)),
    sticky: (id) => sender.request(to, 'order', make(id), { sticky: `session-${id % 16}` }),
    open: (id) => sender.request(to, 'order', make(id), { sticky: `session-${id}` }),
    customer: (id) => sender.request(to, 'order', make(id), { headers: { customer: id } }),
    room: (id) => sender.request(roomOf(id % workload.rooms), 'order', make(id)),
    direct: (id) => sender.request(to, 'order', make(id), { direct: true }),
    submit: (id) => sender.submit(to, 'order', make(id), { keepMs: 10_000 }).then((job) => sender.result(job.id)),
  };
  const ask = calls[call];
  return (id) => ask(id).then(answered);
});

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
  wildcard: (number) => `member-${number}-*`,
  property: (number) => ({ properties: { rooms: `room-${number}` } }),
};

export const crowd = (setup) => async () => {
  const { workload, bodies } = setup;
  const sender = await connect(setup);
  const profileOf = profiles[workload.by];
  return (id) => sender.send(profileOf(id % workload.addressees), 'order', bodies.make(id), transient);
};

/** A mailbox that is kept from one workload to the next. Its mail is numbered apart from the driver's ids. */
const archive = { filed: 0, taken: new Set(), highestTaken: -1 };

const archiveFor = ({ workload: { rooms } }, number) => (rooms ? roomOf(number % rooms) : 'archive');

/** Adds to the archive until `backlog` messages wait, each sent with `optionsOf(number)`. */
async function fillArchive(setup, optionsOf) {
  const { schema, make } = setup.bodies;
  archive.driver = setup.driver;
  const order = { schema, concurrency: 256, handler: ({ id }) => void archive.driver.arrived(id, 0) };
  const events = { file: { schema, concurrency: 256 }, note: { schema }, order };
  const { rooms } = setup.workload;
  const properties = rooms && { rooms: Array.from({ length: rooms }, (_, room) => room) };
  const receiver = (archive.receiver ??= await connect(setup, { name: 'archive', properties, events }));
  const sender = (archive.sender ??= await connect(setup));
  const file = (number = archive.filed++) =>
    sender.send(archiveFor(setup, number), 'file', make(number), optionsOf?.(number));
  const keepFiling = async () => {
    while (archive.filed - archive.taken.size < setup.workload.backlog) await file();
  };
  await Promise.all(Array.from({ length: 2048 }, keepFiling));
  return { sender, receiver, file };
}

const holds = {
  delay: { waiting: (n) => ({ delayMs: HOUR_MS + ((n * 7919) % HOUR_MS) }), passing: () => ({ delayMs: 1 }) },
  orderKey: { waiting: (n) => ({ orderKey: `old-${n >> 3}` }), passing: (id) => ({ orderKey: `new-${id % 128}` }) },
};

/** Durable sends with a delay or an `orderKey`, while a backlog is held back in the same way. */
async function pastHeldMail(setup) {
  const { waiting, passing } = holds[setup.workload.held];
  const { sender } = await fillArchive(setup, waiting);
  return ({ confirmed }) =>
    (id) =>
      sender.send('archive', 'order', setup.bodies.make(id), passing(id)).then(confirmed);
}

/** Calls on a mailbox whose depth stays the same. */
export async function mailbox(setup) {
  const { sender, receiver, file } = await fillArchive(setup);
  const post = (id, options, event = 'file') =>
    sender.send(archiveFor(setup, id), event, setup.bodies.make(id), options);
  async function take(match) {
    const message = await receiver.get(match);
    await message.ack();
    return message.body.id;
  }
  async function look(match) {
    const envelopes = await receiver.envelopes(match);
    return envelopes.length === 1 ? take(match) : -1;
  }
  const calls = {
    async oldest(id) {
      await file();
      const number = await take();
      if (archive.taken.has(number)) abandon(`message ${number} of the backlog was taken twice`);
      archive.taken.add(number);
      archive.highestTaken = Math.max(archive.highestTaken, number);
      return id;
    },
    urgent: (id) => post(id, { priority: 9 }).then(() => take()),
    marked: (id) => post(id, { headers: { mark: id } }).then(() => take({ headers: { mark: id } })),
    noted: (id) => post(id, undefined, 'note').then(() => take({ event: 'note' })),
    listed: (id) => post(id, { headers: { mark: id } }).then(() => look({ headers: { mark: id } })),
    newest: (id) => post(id).then((sent) => take({ id: sent.id })),
    envelopes: async (id) => ((await receiver.envelopes({ event: 'file' }, { limit: 100 })).length === 100 ? id : -1),
  };
  const call = calls[setup.workload.call];
  return ({ answered }) =>
    (id) =>
      call(id).then(answered);
}

export function finish() {
  if (archive.highestTaken !== archive.taken.size - 1) abandon('get() passed over a message of the backlog');
}
