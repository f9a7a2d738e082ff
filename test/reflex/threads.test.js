import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { eventually, refused } from '../support/rig.js';

describe("a reflex's thread", () => {
  const rig = useReflexRig();
  let children;
  const onChild = ({ process }) => children.push(process);
  const hostCount = () =>
    children.filter(({ spawnargs, signalCode }) => /host-main/.test(spawnargs.at(-1)) && signalCode === null).length;
  beforeEach(() => {
    children = [];
    subscribe('child_process', onChild);
  });
  afterEach(() => unsubscribe('child_process', onChild));

  const work = `import { isMainThread, threadId } from 'node:worker_threads';
    import { spin } from 'spinner';
    export { spin };
    export const echo = async (value: unknown) => value;
    export const where = () => ({ isMainThread, threadId });
    export const match = (text: string) => /^(a+)+$/.test(text);
    export function hoard() { for (const all = []; ; ) all.push(new Array(10_000).fill(all.length + 0.5)); }
    export function fail() { throw Object.assign(new RangeError('no good'), { code: 'MINE' }); }
    export const exit = () => process.exit(3);
    export const stray = () => void Promise.reject(new Error('a stray one'));
    export const uncopiable = () => () => {};
    export const nap = (ms: number) => new Promise((wake) => setTimeout(wake, ms, 'slept'));`;
  /** Calls the function that a message's body names, and delivers the result in its place. */
  const caller = (options = {}) => `const work = context.thread('./lib/work.js', ${JSON.stringify(options)});
    probe.note(work);
    return { onMessage: async ({ body: [name, ...args] }) => ({ change: { body: await work[name](...args) } }) };`;

  async function start(options, entry) {
    rig.scratch.write({
      'reflexes/lib/work.ts': work,
      'node_modules/spinner/index.js': 'exports.spin = () => { for (;;); };',
    });
    const server = await rig.serve({ caller: caller(options) }, [{ use: 'caller', ...entry }]);
    const shop = await rig.receiver('shop', 'pay', { handler: (body) => body });
    const failure = (pattern) => server.logs.until((all) => all.find(({ reason }) => pattern.test(reason)));
    return { server, failure, ask: (...body) => shop.request('shop', 'pay', body), work: await rig.notes.next() };
  }

  it('runs the exports of a module, copies values both ways, and hands errors back', async () => {
    const { ask, failure, work } = await start();
    assert.equal((await ask('where')).isMainThread, false);
    const value = { bytes: Buffer.from('abc'), map: new Map([[1, new Date(2)]]) };
    assert.deepEqual(await work.echo(value), value);
    await assert.rejects(work.fail(), { name: 'RangeError', message: 'no good', code: 'MINE' });
    await assert.rejects(work.missing(), /work\.ts exports no function "missing"/);
    await assert.rejects(work.uncopiable(), /could not be cloned/);
    await assert.rejects(
      work.echo(() => {}),
      /could not be cloned/,
    );

    await refused(ask('fail'), 'REFLEX_FAILED');
    const { at, stack } = await failure(/no good/);
    assert.equal(at, `${rig.scratch.path('reflexes/lib/work.ts')}:8`);
    assert.match(stack, /at fail \(.*work\.ts:8:\d+\)/);
    await ask('stray');
    assert.equal((await failure(/a stray one/)).reflex, 'caller');
  });

  const faults = {
    'a backtracking pattern': [['match', `${'a'.repeat(60)}!`], /timeoutMs of 1500/],
    'an endless loop in a package': [['spin'], /timeoutMs of 1500/],
    'an exhausted heap': [['hoard'], /ran out of memory, with a memoryMb of 32/],
    'process.exit()': [['exit'], /exited with code: 3/],
  };
  for (const [fault, [body, reason]] of Object.entries(faults)) {
    it(`fails one message for ${fault}, while others flow, and is replaced`, async () => {
      const { ask, failure, work } = await start({ memoryMb: 32 }, { timeoutMs: 1500 });
      let failed = false;
      const failing = refused((await rig.connect()).request('shop', 'pay', body), 'REFLEX_FAILED');
      void failing.finally(() => (failed = true)).catch(() => {});
      for (let count = 0; !failed; count++) assert.equal(await ask('echo', count), count);
      await failing;
      await failure(reason);

      const idsOfTwoAtOnce = async () =>
        (await Promise.all([work.where(), work.where()])).map(({ threadId }) => threadId);
      await eventually(async () => new Set(await idsOfTwoAtOnce()).size === 2);
    });
  }

  it('costs the server nothing if it passes its memory limit in one step, which ends a process of Node', async () => {
    rig.scratch.write({
      'reflexes/work.ts': 'export const take = (size: number) => [1, 2, 3].map(() => new Array(size).fill(0)).length;',
    });
    const server = await rig.serveApart({
      caller: `const { take } = context.thread('./work.ts', { memoryMb: 32 });
        return { onMessage: async ({ body }) => void (await take(body)) };`,
    });
    const shop = await rig.receiver('shop', 'pay', { handler: () => 'paid' });
    await refused(shop.request('shop', 'pay', 20_000_000), 'REFLEX_FAILED');
    await server.logged(({ reason }) => /ran out of memory, with a memoryMb of 32/.test(reason));
    assert.equal(await shop.request('shop', 'pay', 1), 'paid');
  });

  it('ends when its server is killed, even in a loop', async () => {
    rig.scratch.write({
      'reflexes/work.ts': `export function spin() { writeSync(1, 'spinning\\n'); for (;;); }\nimport { writeSync } from 'node:fs';`,
    });
    const server = await rig.serveApart({ caller: `void context.thread('./work.ts').spin(); return {};` });
    await server.logged(({ msg }) => msg === 'spinning');
    // The threads share its output, which closes only when they have gone too.
    const closed = once(server.child.stdout, 'close');
    server.child.kill('SIGKILL');
    await closed;
    assert.equal((await server.exited).signal, 'SIGKILL');
  });

  it('runs one call at a time, in order, and lets 1,000 wait', async () => {
    const { work } = await start({ threads: 1 }, { timeoutMs: 30_000 });
    const done = [];
    const calls = [work.nap(50), ...upTo(1000).map((n) => work.echo(n))].map((call) => call.then((n) => done.push(n)));
    await refused(work.echo('one more'), 'CAPACITY_EXCEEDED');
    await Promise.all(calls);
    assert.deepEqual(done, ['slept', ...upTo(1000)]);
  });

  it('drops the calls that have waited too long, without losing a thread to each', async () => {
    const { work } = await start({ threads: 1 }, { timeoutMs: 1000 });
    const { threadId } = await work.where();
    const outcomes = await Promise.all(upTo(10).map(() => work.nap(300).catch(({ message }) => message)));
    assert.deepEqual(new Set(outcomes), new Set(['slept', 'no thread was free within its timeoutMs of 1000']));
    assert.equal((await work.where()).threadId, threadId);
  });

  it('is swapped when its file is saved, and ends with its version', async () => {
    const { server, ask, work: first } = await start({ threads: 1 });
    const versions = new Set();
    for (const count of upTo(3)) {
      rig.save('reflexes/lib/work.ts', `export const echo = () => ${count};`);
      await eventually(async () => (await ask('echo')) === count);
      versions.add(server.reflexes()[0].version);
    }
    assert.equal(versions.size, 3);
    await refused(first.echo(), 'CLOSED');
    await eventually(() => hostCount() === 1);

    const setups = rig.notes.all.length;
    await server.reload();
    assert.equal(rig.notes.all.length, setups);
    await server.close();
    assert.equal(hostCount(), 0);
  });

  it('that cannot load keeps the last good chain running, until it is mended', async () => {
    const { ask, failure } = await start({ threads: 1 });
    rig.save('reflexes/lib/work.ts', `\nthrow new Error('at the top');`);
    await failure(/work\.ts:2: failed while loading: at the top/);
    rig.save('reflexes/lib/work.ts', `\n\nconst = 1;`);
    await failure(/work\.ts:3: Expected identifier/);
    assert.equal(await ask('echo', 1), 1);

    await rig.change({ caller: caller().replace('work.js', 'new.ts') });
    await failure(/new\.ts: thread\(\) names this file, which is missing/);
    await eventually(() => hostCount() === 1);
    rig.save('reflexes/lib/new.ts', `export const echo = () => 'new';`);
    await eventually(async () => (await ask('echo', 1)) === 'new');
  });

  it('is found from the file that names it, and only during setup', async () => {
    rig.scratch.write({
      'reflexes/lib/work.ts': 'export const one = () => 1;',
      'reflexes/lib/start.ts': `export const start = (thread) => thread('./work.ts', { threads: 1 });`,
    });
    const server = await rig.serve({
      caller: `const { start } = await import('./lib/start.js');
        probe.note(await start(context.thread).one());
        return { onMessage: () => void start(context.thread) };`,
    });
    assert.equal(await rig.notes.next(), 1);
    await refused((await rig.receiver('shop', 'pay')).send('shop', 'pay'), 'REFLEX_FAILED');
    await server.logs.until((all) => all.some(({ reason }) => /call it once, in setup/.test(reason)));
    await rig.change({ caller: `context.thread('./lib/work.ts', { thraeds: 2 }); return {};` });
    await server.logs.until((all) => all.some(({ reason }) => /caller\.ts:3: .*thraeds/.test(reason)));
  });
});
