import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Arrivals, refused, useRig } from '../support/rig.js';
import { record, speak, value } from './page-client.js';
import { openRpc, openSocket } from './sockets.js';

const rigged = () => {
  const rig = useRig();
  const echo = (options) => rig.receiver('echo', 'say', { handler: (body) => body }, options);

  async function open(hello = {}) {
    const socket = await openSocket(rig, 'reflexmq.v1');
    const records = new Arrivals();
    const send = speak(socket, records.push);
    const find = (kind, holds = () => true) => records.find((one) => one.kind === kind && holds(one));
    send(record.call(1, 'hello', hello));
    return { socket, send, find, welcome: (await find('result')).value };
  }
  return { rig, echo, open };
};
const toEcho = (verb) => record.route(0, { verb, to: 'echo', event: 'say' });

describe('a binary client written from docs/reference/protocol.md', () => {
  const { rig, echo, open } = rigged();
  const body = { text: 'é', list: [1, -2, 0.5, null, true], bytes: Uint8Array.of(9) };

  it('sends a message and makes a request', async () => {
    const { got } = await echo();
    const { send, find, welcome } = await open();
    send(toEcho('send'), record.message(0, 1, value(body)), toEcho('request'), record.message(0, 2, value(body)));
    await find('confirm', ({ number }) => number === 2);
    assert.deepEqual(await find('reply'), { kind: 'reply', number: 2, value: body });
    assert.deepEqual([got.all[0].id, got.all[0].body], [`${welcome.origin}.1`, body]);
  });

  it('receives, acknowledges and replies', async () => {
    const { send, find } = await open({ service: { name: 'page', events: { job: {} } } });
    const shop = await rig.connect();
    const processed = shop.send('page', 'job', body, { until: 'processed', headers: { a: 1 } });
    const message = await find('message');
    assert.deepEqual([message.value, message.headers, message.attempt], [body, { a: 1 }, 1]);
    send(record.ack(message.tag, 1));
    assert.equal((await processed).id, `${(await find('route')).value.origin}.${message.seq}`);
    const answer = shop.request('page', 'job', 0);
    send(record.reply((await find('message', ({ seq }) => seq === 2)).tag, body));
    assert.deepEqual(await answer, body);
  });

  it('resumes with its secret, and a resend is not delivered twice', async () => {
    const { got } = await echo();
    const hello = { secret: 'sixteen or more characters' };
    const first = await open(hello);
    first.send(toEcho('send'), record.message(0, 1, value('one')));
    await first.find('confirm');
    const { send, welcome } = await open(hello);
    assert.deepEqual([welcome.received, welcome.memory], [1, first.welcome.memory]);
    send(toEcho('send'), record.message(0, 1, value('one')), record.message(0, 2, value('two')));
    assert.deepEqual(
      (await got.take(2)).map((message) => message.body),
      ['one', 'two'],
    );
  });

  it('has a bad route or body refused, and goes on', async () => {
    const { got } = await echo();
    const { send, find } = await open();
    send(toEcho('post'), record.message(0, 1, value(1)));
    send(toEcho('send'), record.message(0, 2, [0xff]), record.message(0, 3, []), record.message(0, 4, value('good')));
    const codeOf = async (seq) => (await find('outcome', ({ number }) => number === seq)).value.error.code;
    assert.deepEqual(await Promise.all([1, 2, 3].map(codeOf)), ['INVALID_ARGUMENT', 'INVALID_BODY', 'INVALID_BODY']);
    assert.equal((await got.next()).body, 'good');
  });
});

describe('an invalid frame', () => {
  const { rig, echo, open } = rigged();
  const frames = {
    'is empty': [],
    'has an unknown record': [0, 99, 1],
    'is cut short': [0, ...record.call(2, 'services', {}).slice(0, -1)],
    'names no defined route': [0, ...record.message(5, 1, value(1))],
    'defines a route beyond the slots': [0, ...record.route(16_384, {})],
    'defines a long route in a slot for short ones': [0, ...record.route(1024, { to: 'x'.repeat(256) })],
    'names no defined short route': [0, ...record.route(1024, {}), ...record.message(1025, 1, value(1))],
    'acknowledges what was never delivered': [0, ...record.ack(1, 1)],
  };

  async function closesOnlyItsSocket(spoil) {
    const bystander = await echo();
    const states = [];
    bystander.on('state', (state) => states.push(state));
    await spoil();
    assert.equal(await bystander.request('echo', 'say', 'still here'), 'still here');
    assert.deepEqual([states, rig.main.logs.all.filter(({ level }) => level >= 50)], [[], []]);
  }

  for (const [fault, frame] of Object.entries(frames)) {
    it(`that ${fault} closes only its socket, with the reason`, () =>
      closesOnlyItsSocket(async () => {
        const { socket, find } = await open();
        socket.send(Uint8Array.from(frame));
        assert.equal((await find('call')).value[1].code, 'PROTOCOL_ERROR');
        assert.equal(await socket.closed, 1002);
      }));
  }

  it('of WebSocket itself closes only its socket', () =>
    closesOnlyItsSocket(async () => {
      const socket = await openSocket(rig);
      socket.stream.write(Uint8Array.of(0xff, 0x80, 0, 0, 0, 0));
      assert.equal(await socket.closed, 1002);
    }));

  it('with any one byte wrong harms nobody else', () =>
    closesOnlyItsSocket(async () => {
      const good = [0, ...toEcho('request'), ...record.message(0, 1, value({ a: [1] })), ...record.call(2, 'get', {})];
      for (const [at, byte] of fc.sample(fc.tuple(fc.nat(good.length - 1), fc.nat(255)), { seed: 1, numRuns: 150 })) {
        const { socket } = await open();
        socket.send(Uint8Array.from(good.with(at, byte)));
        socket.close();
        await socket.closed;
      }
    }));

  it('is never inflated, since compression is not agreed to', async () => {
    assert.equal((await openSocket(rig, undefined, { perMessageDeflate: true })).extensions, '');
  });
});

describe('what is too large', () => {
  const { rig, echo, open } = rigged();
  const large = 'x'.repeat(2000);
  beforeEach(() => rig.server({ limits: { bodyBytes: 1024, headerBytes: 256, declarationBytes: 1024 } }));

  it('fails that send alone, in the SDK and in both encodings', async () => {
    const service = await echo();
    await refused(service.send('echo', 'say', large), 'TOO_LARGE', /limits\.bodyBytes of 1024/);
    await refused(service.send('echo', 'say', 1, { headers: { large } }), 'TOO_LARGE', /limits\.headerBytes/);
    const rpc = await openRpc(rig);
    const tooLarge = ({ data }) => data.code === 'TOO_LARGE';
    await assert.rejects(rpc.request('send', { to: 'echo', event: 'say', body: large }), tooLarge);
    await assert.rejects(rpc.request('send', { to: 'echo', event: 'say', headers: { large } }), tooLarge);
    const { send, find } = await open();
    send(toEcho('send'), record.message(0, 1, value(large)));
    assert.equal((await find('outcome')).value.error.code, 'TOO_LARGE');
    assert.equal(await rpc.request('request', { to: 'echo', event: 'say', body: 'small' }), 'small');
    assert.equal(service.got.all.length, 1);
  });

  it('fails the request whose reply it is', async () => {
    const service = await rig.receiver('big', 'say', { handler: () => large });
    await refused(service.request('big', 'say', 1), 'HANDLER_FAILED', /limits\.bodyBytes/);
    const { send, find } = await open({ service: { name: 'page', events: { say: {} } } });
    const answer = service.request('page', 'say', 1);
    send(record.reply((await find('message')).tag, large), record.call(2, 'services', {}));
    await refused(answer, 'HANDLER_FAILED', /limits\.bodyBytes/);
    await find('result', ({ number }) => number === 2);
  });

  it('closes the socket of a frame far past the limit', async () => {
    const socket = await openSocket(rig);
    socket.send('x'.repeat(2 * 1024 * 1024));
    assert.equal(await socket.closed, 1009);
  });
});
