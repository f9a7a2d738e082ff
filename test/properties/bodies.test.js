import assert from 'node:assert/strict';
import fc from 'fast-check';
import { refused, useRig } from '../support/rig.js';
import { openRpc, openSocket } from '../wire/sockets.js';

const codeUnit = fc.integer({ min: 0, max: 0xffff }).map((code) => String.fromCharCode(code));
const text = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.string({ unit: codeUnit }),
  fc.string({ unit: fc.constantFrom('"', '\\', '\0', '\ud800', '\udc00', '\ufeff', '\ufffd', '9007199254740993') }),
  fc.nat(130).map((length) => 'x'.repeat(length)),
);
const key = fc.oneof(
  text,
  fc.constantFrom(
    '__proto__',
    'constructor',
    'toJSON',
    'then',
    'length',
    '$bytes',
    '$$bytes',
    '0',
    '1000',
    '1073741824',
  ),
);
/** Whole numbers from 2^53 to 10^21 are left out: a sender of JSON is told that it cannot write those. */
const number = fc.oneof(
  fc.maxSafeInteger(),
  fc.double({ noNaN: true, noDefaultInfinity: true }).filter((n) => Math.abs(n) < 2 ** 53 || Math.abs(n) >= 1e21),
  fc.constantFrom(-0, 127, 128, 2 ** 31, -(2 ** 31)),
);
const { body } = fc.letrec((tie) => ({
  body: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(text, number, fc.boolean(), fc.constant(null), fc.uint8Array()),
    fc.array(tie('body'), { maxLength: 4 }),
    fc.array(fc.tuple(key, tie('body')), { maxLength: 4 }).map(Object.fromEntries),
  ),
}));
const everyCodePoint = Array.from({ length: 0x110000 }, (_, code) => code)
  .filter((code) => code < 0xd800 || code > 0xdfff)
  .map((code) => String.fromCodePoint(code))
  .join('');
const edges = [null, '', -0, Number.MAX_SAFE_INTEGER, Number.MIN_SAFE_INTEGER, [], {}, new Uint8Array(0)];
const long = [everyCodePoint, `${'é'.repeat(100_000)}\ud800`, new Uint8Array(300_000).fill(7)];

const isObject = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);
const soleKey = (value, pattern) => Object.keys(value).length === 1 && pattern.test(Object.keys(value)[0]);
const mapParts = (value, change, rename = (name) => name) => {
  if (Array.isArray(value)) return value.map((part) => change(part));
  if (!isObject(value) || value instanceof Uint8Array) return value;
  return Object.fromEntries(Object.entries(value).map(([name, part]) => [rename(name), change(part)]));
};

/** Bytes in JSON, as docs/reference/protocol.md gives them. */
function wrapped(value) {
  if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString('base64') };
  return mapParts(value, wrapped, (name) => (soleKey(value, /^\$+bytes$/) ? `$${name}` : name));
}

function unwrapped(value) {
  if (isObject(value) && soleKey(value, /^\$bytes$/)) return new Uint8Array(Buffer.from(value.$bytes, 'base64'));
  return mapParts(value, unwrapped, (name) => (soleKey(value, /^\$+bytes$/) ? name.slice(1) : name));
}

/** A form in which order and prototypes count, and no key is special. -0 is 0, as in JSON. */
function plain(value) {
  if (Array.isArray(value)) return value.map(plain);
  if (value instanceof Uint8Array) return { bytes: Buffer.from(value).toString('hex') };
  if (!isObject(value)) return value === 0 ? 0 : value;
  assert.equal(Object.getPrototypeOf(value), Object.prototype);
  return { entries: Object.entries(value).map(plain) };
}

describe('a body or reply', () => {
  const rig = useRig();
  const names = ['binary', 'json', 'local'];
  const routes = names.map((service) => ({ path: `/${service}`, service, event: 'echo' }));
  const httpOf = (server, path) => server.url.replace('ws', 'http') + path;
  const post = (server, path, text, headers) =>
    fetch(httpOf(server, path), {
      method: 'POST',
      body: text,
      headers: { 'content-type': 'application/json', ...headers },
    });

  /** A service that echoes in each encoding, which puts what it was given into `seen`. */
  async function echoes(server, seen = []) {
    const options = (name) => ({
      name,
      key: name,
      events: { echo: { handler: (value) => (seen.push(value), value) } },
    });
    await rig.connect({ ...options('binary'), servers: server.url });
    const local = await server.connect(options('local'));
    rig.later(() => local.close({ timeoutMs: 0 }));
    const rpc = await openRpc({ ...rig, main: server }, ({ body }) => (seen.push(unwrapped(body)), body));
    await rpc.request('hello', { service: { name: 'json', key: 'json', events: { echo: {} } } });
  }

  /** By encoding: `request` and `submit` a value, and read a `result`. */
  async function callers(server) {
    const ofSdk = (service) => ({
      request: (to, value) => service.request(to, 'echo', value),
      submit: async (to, value) => (await service.submit(to, 'echo', value)).id,
      result: (id) => service.result(id),
    });
    const local = await server.connect();
    rig.later(() => local.close({ timeoutMs: 0 }));
    const rpc = await openRpc({ ...rig, main: server });
    const call = (verb, to, value) => rpc.request(verb, { to, event: 'echo', body: wrapped(value) });
    const http = (to, value, headers) => post(server, `/${to}`, JSON.stringify(wrapped(value)), headers);
    const read = async (response) => unwrapped(await (await response).json());
    return {
      binary: ofSdk(await rig.connect({ servers: server.url })),
      local: ofSdk(local),
      json: {
        request: async (to, value) => unwrapped(await call('request', to, value)),
        submit: async (to, value) => (await call('submit', to, value)).id,
        result: async (id) => unwrapped((await rpc.request('result', { id, timeoutMs: 15_000 })).reply),
      },
      http: {
        request: (to, value) => read(http(to, value)),
        submit: async (to, value) => (await read(http(to, value, { prefer: 'respond-async' }))).id,
        result: (id) => read(fetch(httpOf(server, `/results/${id}`), { headers: { prefer: 'wait=15' } })),
      },
    };
  }

  for (const from of [...names, 'http']) {
    it(`arrives as sent from ${from} to every encoding, and back`, async () => {
      const server = await rig.server({ routes });
      const seen = [];
      await echoes(server, seen);
      const { request } = (await callers(server))[from];
      const travels = async (value) => {
        for (const to of names) {
          const reply = await request(to, value);
          assert.deepEqual(plain([seen.pop(), reply]), plain([value, value]), `by way of ${to}`);
        }
      };
      await fc.assert(fc.asyncProperty(body, travels), { seed: 7600, numRuns: 60 });
      for (const value of [...edges, long]) await travels(value);
    });
  }

  it('is the same as waiting mail after a restart, and as a stored result after another', async () => {
    const values = [...edges, long.slice(1), fc.sample(body, { seed: 7600, numRuns: 200 })];
    let server = await rig.server({ routes });
    const { data } = server;
    const restart = async () => {
      await server.close();
      server = await rig.server({ routes, data });
    };
    for (const name of names) await (await rig.connect({ name, key: name, events: { echo: {} } })).close();
    const jobs = [];
    for (const { submit } of Object.values(await callers(server))) {
      const submitted = names.flatMap((to) => values.map(async (value) => ({ value, id: await submit(to, value) })));
      jobs.push(...(await Promise.all(submitted)));
    }
    await restart();
    await echoes(server);
    const { binary } = await callers(server);
    await Promise.all(jobs.map(({ id }) => binary.result(id)));
    await restart();
    for (const [reader, { result }] of Object.entries(await callers(server)))
      for (const { id, value } of jobs) assert.deepEqual(plain(await result(id)), plain(value), `read by ${reader}`);
  });

  it('is refused, and not changed, where JSON has a number that cannot stay exact or text that is not UTF-8', async () => {
    const server = await rig.server({ routes });
    const seen = [];
    await echoes(server, seen);
    const socket = await openSocket(rig);
    const call = (id, json) =>
      `{"jsonrpc":"2.0","id":${id},"method":"request","params":{"to":"binary","event":"echo","body":${json}}}`;
    const answer = (frame) => (socket.send(frame), socket.frames.next());
    for (const number of ['9007199254740993', '{"a":[-12345678901234567890]}', '9007199254740993.0', '1e999']) {
      const [bad, good] = (await answer(`[${call(1, number)},${call(2, '"9007199254740993"')}]`)).sort(
        (a, b) => a.id - b.id,
      );
      assert.deepEqual([bad.error?.data.code, good.result], ['INVALID_BODY', '9007199254740993']);
      assert.ok([400, 422].includes((await post(server, '/binary', number)).status));
    }
    assert.match((await answer(call('9007199254740993', 1))).error.message, /id is too large/);
    assert.equal((await answer(Buffer.from(call(1, '"\xe9"'), 'latin1'))).error?.code, -32700);
    assert.equal((await post(server, '/binary', Buffer.from('"\xe9"', 'latin1'))).status, 400);
    assert.deepEqual(new Set(seen), new Set(['9007199254740993']));

    const worker = await openSocket(rig);
    worker.send('{"jsonrpc":"2.0","id":1,"method":"hello","params":{"service":{"name":"big","events":{"echo":{}}}}}');
    await worker.frames.next();
    const reply = (await rig.connect()).request('big', 'echo', 1);
    worker.send(`{"jsonrpc":"2.0","id":${(await worker.frames.next()).id},"result":9007199254740993}`);
    await refused(reply, 'HANDLER_FAILED', /too large to stay exact/);
  });
});
