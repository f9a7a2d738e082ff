import assert from 'node:assert/strict';
import 'reflexmq';
import { operations } from '../../dist/server/operations/table.js';
import { Arrivals, gate } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { tokenOf, usePolicyRig, usersOf } from './policy-rig.js';
import { routes, transports } from './transports.js';

const mail = { to: 'desk', event: 'job' };

/** The parameters of each operation, aimed at the owner's first tag, watch and event where it can be aimed. */
const examples = {
  hello: { service: { name: 'other' } },
  renew: { token: tokenOf('owner') },
  declare: { events: { job: {} } },
  moved: {},
  drain: {},
  leave: { disconnect: 'success' },
  send: mail,
  broadcast: mail,
  request: mail,
  submit: mail,
  publish: { room: 'lobby', event: 'say' },
  status: { id: 'origin.1' },
  result: { id: 'origin.1' },
  processing: mail,
  endSession: { sticky: 'cart' },
  clear: { id: 'origin.1' },
  cancel: { id: 'origin.1' },
  clearMatching: { match: { to: 'desk' } },
  jobs: {},
  stepTicket: { tag: 1 },
  ack: { tag: 1 },
  nack: { tag: 1, retryable: false },
  progress: { tag: 1, value: 1 },
  flush: {},
  prefetch: { event: 'job', count: 10, recallFrom: 1 },
  get: {},
  envelopes: {},
  services: {},
  watch: { watch: 1 },
  unwatch: { watch: 1 },
  deadLetters: {},
  redrive: { match: {} },
  purge: { match: {} },
  pause: { match: 'nobody' },
  resume: { match: 'nobody' },
  join: { join: 1, room: 'lobby' },
  leaveRoom: { join: 1 },
  credit: { join: 1, bytes: 1 },
  history: { room: 'lobby' },
  members: { room: 'lobby' },
  clearPublication: { room: 'lobby', position: 'term.1' },
  rooms: {},
  room: { room: 'lobby' },
  roomSettings: {},
  server: {},
  reflexes: {},
  queues: {},
  roster: {},
  deadLetterPage: {},
  whoami: {},
  locate: { id: 'origin.1' },
  trace: {},
  pools: {},
  servers: {},
  drainServer: {},
  restartPool: { id: 'none' },
};

/** These examples name what is not there, which only a user with the grant gets to hear. */
const missing = ['status', 'result', 'restartPool'];

const grants = {
  register: { register: ['*'] },
  send: { send: [{ to: '*' }] },
  list: { list: true },
  route: { route: true },
  administer: { administer: true },
  rooms: { rooms: [{ match: '*', join: true, publish: ['*'] }] },
};
const otherNames = { receive: 'register', clear: 'send', result: 'send', join: 'rooms' };
const grantOf = (method, permission) => (method === 'publish' ? 'rooms' : (otherNames[permission] ?? permission));
const everything = Object.assign({}, ...Object.values(grants));
const rules = [
  { users: ['guest'] },
  { users: ['owner'], ...everything },
  { users: ['other'], ...everything, administer: undefined },
  { users: ['bystander'], ...everything, send: undefined, administer: undefined },
  ...Object.entries(grants).flatMap(([name, grant]) => [
    { users: [`only-${name}`], ...grant },
    { users: [`all-but-${name}`], ...everything, [name]: undefined },
  ]),
];
const users = usersOf(...rules.flatMap((rule) => rule.users));
const codeOf = (promise) =>
  promise.then(
    () => 'done',
    ({ code }) => code,
  );

describe('access: every operation', () => {
  const rig = usePolicyRig('access');
  beforeEach(() => rig.serve({}, [{ use: 'access', options: { users, rules } }], { routes }));

  it('has an example here', () => {
    assert.deepEqual(Object.keys(examples).sort(), Object.keys(operations).sort());
  });

  for (const [name, transport] of Object.entries(transports)) {
    const table = Object.entries(operations).filter(([method]) => transport.only?.includes(method) ?? true);

    it(`is refused without a login, over ${name}`, async () => {
      for (const [method] of table)
        assert.equal(
          await codeOf(transport.callWithoutLogin(rig, method, examples[method])),
          'UNAUTHENTICATED',
          method,
        );
    });

    it(`is refused to a user with every grant but its own, and not to one with that alone, over ${name}`, async () => {
      await rig.receiver('desk', 'job', {}, { token: tokenOf('owner') });
      const ask = async (user, method) => {
        if (method === 'hello') return transport.open(rig, user, examples.hello.service);
        const pulls = method === 'get' && user.startsWith('only');
        const inbox = { events: { note: name === 'JSON-RPC' ? { pull: true } : {} } };
        return (await transport.open(rig, user, pulls ? inbox : {}))(method, examples[method]);
      };
      for (const [method, { permission }] of table.filter(([, one]) => one.permission !== 'own')) {
        // An administrator reaches all mail, whether or not it may send.
        const grant = grantOf(method, permission);
        const lacking = ['clear', 'result'].includes(permission) ? 'bystander' : `all-but-${grant}`;
        assert.equal(await codeOf(ask(lacking, method)), 'FORBIDDEN', method);
        const expected = missing.includes(method) ? 'NOT_FOUND' : method === 'drainServer' ? 'REJECTED' : 'done';
        assert.equal(await codeOf(ask(`only-${grant}`, method)), expected, method);
      }
    });

    if (table.every(([, { permission }]) => permission !== 'own')) continue;
    it(`leaves another user's mail alone if it needs no grant, over ${name}`, async () => {
      const sender = await rig.as('owner');
      for (const [method] of table.filter(([, { permission }]) => permission === 'own')) {
        const [got, release] = [new Arrivals(), gate()];
        const owner = await openRpc(rig, (message) => (got.push(message), release));
        const service = { name: method, key: method, events: { job: {} } };
        await owner.request('hello', { token: tokenOf('owner'), service });
        await owner.request('watch', { watch: 1, match: `after-${method}` });
        const held = sender.request(method, 'job', 'held');
        const waiting = await sender.send(method, 'job', 'waiting');
        assert.equal((await got.next()).tag, 1);

        const call = await transport.open(rig, 'other', { ...service, name: `not-${method}` });
        assert.deepEqual(await call('clear', { id: waiting.id }), { cleared: false });
        const expected = { renew: 'UNAUTHENTICATED', ack: 'TIMEOUT', nack: 'TIMEOUT' }[method] ?? 'done';
        assert.equal(await codeOf(call(method, examples[method])), expected, method);

        const [{ events }] = await sender.services(method);
        assert.deepEqual([events.job.running, events.job.waiting], [1, 1], method);
        release.resolve('from the owner');
        assert.equal(await held, 'from the owner', method);
        const { id, attempt } = await got.next();
        assert.deepEqual([id, attempt], [waiting.id, 1], method);
        await rig.as('owner', { name: `after-${method}` });
        await owner.notices.find(({ change }) => change?.is === 'added');
      }
      assert.deepEqual(await sender.deadLetters(), []);
    });
  }
});
