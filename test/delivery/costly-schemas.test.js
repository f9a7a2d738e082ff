import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { temporaryFolder } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { range, refused } from '../support/rig.js';

// Each level tries the next twice, so a check doubles with each level of `tree`.
const next = { items: { $ref: '#/$defs/tree' } };
const schemaOf = (title, n = { type: 'number' }) => ({
  title,
  $defs: { tree: { allOf: [next, next] } },
  allOf: [{ properties: { tree: { $ref: '#/$defs/tree' } } }, { properties: { n } }],
});
const schema = schemaOf('first');
const tree = (depth) => JSON.parse('['.repeat(depth) + ']'.repeat(depth));
/** Its size allows a check the longest time that there is. */
const padding = new Uint8Array(2_000_000);
const costly = (n) => ({ n, tree: tree(23), padding });
const endless = (n) => ({ n, tree: tree(60), padding });
const numbers = (messages) => messages.map(({ body }) => body.n);

describe('a schema that is costly to check', () => {
  const rig = useReflexRig();

  /** Resolves to a function which asserts that checked mail goes to and fro before `pending` has settled. */
  async function bystander() {
    const echo = await rig.receiver('echo', 'say', { schema, reply: schema, handler: (body) => body });
    return async (pending) => {
      const talk = async () => {
        for (const n of range(10)) await echo.request('echo', 'say', { n });
        return 'the bystander';
      };
      const done = () => 'the check';
      assert.equal(await Promise.race([pending.then(done, done), talk()]), 'the bystander');
    };
  }

  it('holds up only the sender of a new message, whose mail keeps its order', async () => {
    await rig.serve({ note: `return { onMessage({ event }) { if (event === 'job') probe.note(); } };` });
    const goesFirst = await bystander();
    const { got } = await rig.receiver('worker', 'job', { schema });
    const sender = await rig.connect();
    const sends = [endless(0), costly(1), { n: 2 }].map((body) => sender.send('worker', 'job', body));
    await rig.notes.next();
    await goesFirst(sends[0]);
    await refused(sends[0], 'INVALID_BODY', /body cannot be checked: it takes longer than the 2000 ms allowed/);
    assert.deepEqual(numbers(await got.take(2)), [1, 2]);
    assert.equal(rig.notes.all.length, 3, 'a reflex saw a message twice');
  });

  it('names the fault that it finds, in a server that the command has started', async () => {
    await rig.process();
    const worker = await rig.receiver('worker', 'job', { schema });
    await refused(worker.send('worker', 'job', costly('one')), 'INVALID_BODY', /"job": body\.n must be number$/);
  });

  it('holds up only the receiver of mail that was waiting, which keeps its order', async () => {
    const goesFirst = await bystander();
    const sender = await rig.connect();
    for (const body of [endless(0), costly(1), costly('two'), { n: 3 }])
      await sender.send('worker', 'job', body, { delivery: 'persistent' });
    const { got } = await rig.receiver('worker', 'job', { schema });
    await goesFirst(got.until((all) => all.length > 0));
    assert.deepEqual(numbers(await got.take(2)), [1, 3]);
  });

  it('lets others in during a long run of checks that are each brief', async () => {
    const goesFirst = await bystander();
    const sender = await rig.connect();
    const bodies = [...range(1000).map(() => ({ n: 'refused', tree: tree(16) })), { n: 1 }];
    await Promise.all(bodies.map((body) => sender.send('worker', 'job', body, { delivery: 'persistent' })));
    const { got } = await rig.receiver('worker', 'job', { schema });
    const last = got.next();
    await goesFirst(last);
    assert.equal((await last).body.n, 1);
  });

  it('does not lose a message to a rival of lower priority', async () => {
    const first = await rig.receiver('worker', 'job', { schema, concurrency: 2 }, { priority: 1 });
    await rig.receiver('worker', 'job', {});
    await rig.connect({ name: 'worker', priority: 2, events: { job: {} } });
    for (const body of [costly(1), { n: 2 }]) await first.send('worker', 'job', body);
    assert.deepEqual(numbers(await first.got.take(2)), [1, 2]);
  });

  it('is heeded by get() and envelopes()', async () => {
    const sender = await rig.connect();
    const send = (body) => sender.send('box', 'job', body, { delivery: 'persistent' });
    const [, second, third] = [await send(costly('one')), await send(costly(2)), await send(costly(3))];
    const box = await rig.connect({ name: 'box', events: { job: { schema } } });
    assert.equal((await box.get({ id: third.id }, { timeoutMs: 0 })).body.n, 3);
    assert.deepEqual(
      (await box.envelopes()).map(({ id }) => id),
      [second.id],
    );
  });

  it('keeps those that it refuses from choose', async () => {
    await rig.serve({ pick: `return { choose(_, services) { probe.note(services.length); } };` });
    const { got } = await rig.receiver('worker', 'job', { schema });
    const other = await rig.receiver('worker', 'job', { schema: schemaOf('second', { type: 'string' }) });
    await rig.receiver('worker', 'job', { schema: schemaOf('third'), handler: (_, message) => got.push(message) });
    await other.send('worker', 'job', costly(1));
    assert.equal((await got.next()).body.n, 1);
    assert.deepEqual(rig.notes.all, [2]);
  });

  it('lets a forwarded message through whole or not at all', async () => {
    await rig.serve({ both: `return { onMessage: () => ({ forward: [{ to: 'plain' }, { to: 'strict' }] }) };` });
    const plain = await rig.receiver('plain', 'job');
    const strict = await rig.receiver('strict', 'job', { schema });
    await refused(plain.send('plain', 'job', costly('one')), 'INVALID_BODY', /body\.n must be number/);
    for (const body of [costly(2), { n: 3 }]) await plain.send('plain', 'job', body);
    for (const { got } of [plain, strict]) assert.deepEqual(numbers(await got.take(2)), [2, 3]);
  });

  it('checks what onDeliver has made', async () => {
    const change = `({ change: { body: { ...body, tree: JSON.parse(body.text) } } })`;
    const server = await rig.serve({ grow: `return { onDeliver: ({ body }) => body.text ? ${change} : undefined };` });
    const goesFirst = await bystander();
    const worker = await rig.receiver('worker', 'job', { schema });
    const send = (n, depth) => worker.send('worker', 'job', { n, padding, text: JSON.stringify(tree(depth)) });
    await Promise.all([send(1, 23), send(2, 1), send(3, 60)]);
    assert.deepEqual(numbers(await worker.got.take(2)), [1, 2]);
    const logged = server.logs.find(({ msg }) => /onDeliver made a body/.test(msg));
    await goesFirst(logged);
    assert.match((await logged).problem, /^body cannot be checked/);
  });

  it('checks a reply while others go on, though its lease runs out meanwhile', async () => {
    const goesFirst = await bystander();
    const worker = await rig.receiver('worker', 'job', { reply: schema, timeoutMs: 1500, handler: endless });
    const reply = worker.request('worker', 'job', 1);
    await worker.got.next();
    await goesFirst(reply);
    await refused(reply, 'HANDLER_FAILED', /reply cannot be checked/);
  });

  it('passes on the replies of a worker that has left', async () => {
    const worker = await rig.receiver('worker', 'job', { reply: schema, concurrency: 3, handler: costly });
    const caller = await rig.connect();
    const replies = Promise.all(range(3).map((n) => caller.request('worker', 'job', n)));
    await worker.got.take(3);
    await worker.close();
    assert.deepEqual(
      (await replies).map(({ n }) => n),
      range(3),
    );
  });

  it("keeps a job's result through a shutdown that comes during its check", async () => {
    await rig.serve({}, [], { shutdownMs: 60_000 });
    const handler = () => ({ ...costly(1), tree: tree(24) });
    const worker = await rig.receiver('worker', 'job', { reply: schema, handler });
    const { id } = await worker.submit('worker', 'job', 1);
    await worker.got.next();
    await worker.close();
    await rig.restart();
    assert.equal((await (await rig.connect()).result(id, { timeoutMs: 20_000 })).n, 1);
  });

  it('starts a thread only when needed, asks it once for each schema, and lets the process end', async () => {
    const script = `
      import { Worker } from 'node:worker_threads';
      import { connect } from 'reflexmq';
      import { createServer } from 'reflexmq/server';
      import { pino } from 'pino';
      const counts = { threads: 0, checks: 0 };
      const server = await createServer({ port: 0, data: process.argv[1], log: pino({ level: 'silent' }) });
      process.on('worker', () => counts.threads++);
      const { postMessage } = Worker.prototype;
      Worker.prototype.postMessage = function (...parts) {
        counts.checks++;
        postMessage.apply(this, parts);
      };
      const join = (schema) => connect({ servers: server.url, name: 'worker', events: { job: { schema, handler() {} } } });
      const workers = await Promise.all(${JSON.stringify([schema, schemaOf('second')])}.map(join));
      const send = (body) => workers[0].broadcast('worker', 'job', body, { until: 'processed' });
      await send({ n: 1 });
      const before = counts.threads;
      await send({ n: 2, tree: ${JSON.stringify(tree(23))}, padding: new Uint8Array(${padding.length}) });
      await Promise.all(workers.map((worker) => worker.close()));
      await server.close();
      console.log(JSON.stringify({ before, ...counts }));`;
    const flags = ['--input-type=module', '-e', script, temporaryFolder()];
    // Less than the time after which an idle thread ends by itself.
    const { stdout } = await promisify(execFile)(process.execPath, flags, { timeout: 45_000 });
    assert.deepEqual(JSON.parse(stdout), { before: 0, threads: 1, checks: 2 });
  });
});
