import assert from 'node:assert/strict';
import { startNode } from '../support/processes.js';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

describe('a faulty reflex in reflexmq serve', () => {
  const rig = useReflexRig();
  const refusing = {
    throws: [`throw new Error('the secret cause');`, /the secret cause/],
    'calls process.exit': [`process.exit(3);`, /process\.exit/],
    'calls an imported exit': [`exit(3);`, /process\.exit/],
    'loops for ever': [`for (;;);`, /loop blocked/],
    'loops after an await': [
      `return (async () => { await new Promise(setImmediate); while (true) {} })();`,
      /loop blocked/,
    ],
    'loops over awaits': [`return (async () => { while (true) await null; })();`, /loop blocked/],
    'catches the end of its loop': [`for (;;) try { for (;;); } catch {}`, /loop blocked/],
    'recurses for ever': [`const dive = () => [dive()]; dive();`, /call stack/],
  };
  const stray = {
    'throws in a timer': [`setTimeout(() => { throw new Error('late'); });`, /late/],
    'loops in a timer': [`setTimeout(() => { for (;;); });`, /loop blocked/],
    'throws in a callback': [`stat('.', () => { throw new Error('late'); });`, /late/],
    'exits in a callback': [`stat('.', () => process.exit());`, /process\.exit/],
    'leaves a rejection unhandled': [`void Promise.reject(new Error('unhandled'));`, /unhandled/],
    'leaves a refused send unhandled': [`void send('nobody', 'x');`, /no active service/],
  };
  const unplaced = {
    'rejects with no Error': [`void Promise.reject('text');`, /text/],
    'leaves a failed fetch unhandled': [`void fetch('nonsense').then();`, /Failed to parse URL/],
    'passes send as a callback': [`void Promise.resolve('nobody').then(send);`, /event/],
    'does not listen for the error of a stream': [`createReadStream(import.meta.filename + '.missing');`, /ENOENT/],
    'passes process.exit as a callback': [`void Promise.resolve(3).then(process.exit);`, /process\.exit/],
  };
  const faults = { ...refusing, ...stray, ...unplaced };
  const FIRST_LINE = 5;
  const source = `import { exit } from 'node:process';
    import { createReadStream, stat } from 'node:fs';
    export default { setup: ({ send }) => ({
      onMessage({ body }) { if (body === 'hangs') return new Promise(() => {});
      ${Object.entries(faults)
        .map(([fault, [code]]) => `if (body === '${fault}') { ${code} }`)
        .join('\n')}
    } }) };`;

  async function start(entry = { timeoutMs: 200 }) {
    rig.scratch.write({ 'reflexes/faulty.ts': source });
    const server = await rig.serveApart({}, [{ use: 'faulty', ...entry }]);
    return [server, await rig.receiver('shop', 'pay', { handler: () => 'paid' })];
  }

  it('is stopped and logged with its name and line, and the server carries on', async () => {
    const [server, shop] = await start();
    for (const [index, [fault, [, reason]]] of Object.entries(faults).entries()) {
      const from = server.logs.length;
      if (fault in refusing)
        await refused(shop.request('shop', 'pay', fault), 'REFLEX_FAILED', /^[^:]*log has the cause\.$/);
      else await shop.request('shop', 'pay', fault);
      const entry = await server.logged((one) => server.logs.indexOf(one) >= from && one.msg === 'a reflex failed');
      assert.match(entry.reason, reason, fault);
      assert.equal(entry.reflex, 'faulty');
      if (!(fault in unplaced))
        assert.equal(entry.at, `${rig.scratch.path('reflexes/faulty.ts')}:${FIRST_LINE + index}`, fault);
      assert.equal(await shop.request('shop', 'pay'), 'paid');
      // A new version, or it would rest after its third loop.
      rig.write({}, [{ use: 'faulty', timeoutMs: 201 + index }]);
      await server.logged((one) => server.logs.indexOf(one) >= from && one.msg === 'reflexes reloaded');
    }
    assert.deepEqual(await server.stop(), { code: 0, signal: null });
  });

  it('may leave the abort of a signal or a wait unhandled', async () => {
    const waiting = `const { setTimeout: sleep } = await import('node:timers/promises');
      const untilAborted = (signal) => new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
      void untilAborted(signal);
      void sleep(60_000);
      const handler = (_, message) => void untilAborted(message.signal) ?? new Promise(() => {});
      return { service: { name: 'slow', events: { wait: { timeoutMs: 50, handler } } } };`;
    const server = await rig.serveApart({ waiting });
    const shop = await rig.receiver('shop', 'pay', { handler: () => 'paid' });
    await assert.rejects(shop.request('slow', 'wait', {}, { timeoutMs: 2000 }));
    await server.logged(({ msg, reflex }) => msg === 'a reflex failed' && reflex === 'waiting');
    assert.equal(await shop.request('shop', 'pay'), 'paid');
    assert.deepEqual(await server.stop(), { code: 0, signal: null });
  });

  it('that hangs is logged with the line of its hook', async () => {
    const [server, shop] = await start();
    await refused(shop.request('shop', 'pay', 'hangs'), 'REFLEX_FAILED');
    const { at, reason } = await server.logged(({ reflex }) => reflex === 'faulty');
    assert.match(`${at} ${reason}`, /faulty\.ts:4 .*timeoutMs of 200/);
  });

  it('rests after three loops, so a flood of them cannot block the server', async () => {
    const [server, shop] = await start();
    await Promise.all(upTo(500).map(() => refused(shop.send('shop', 'pay', 'loops for ever'), 'REFLEX_FAILED')));
    await server.logged(({ reason }) => /it rests/.test(reason));
    assert.ok(server.logs.length < 20);
  });
});

describe("the server's own uncaught fault in reflexmq serve", () => {
  const rig = useReflexRig();
  const faults = [
    ['a ReflexError', `await import('reflexmq');`, /store URL is malformed/],
    ['a throw in a package', `await import('node:crypto');`, /TypeError/],
    ['a rejection in a package', `await import('node:crypto');`, /TypeError/],
    ["a stream's error", '', /ENOENT/],
  ];

  for (const [fault, imports, reason] of faults) {
    it(`ends the process, and is not put down to a reflex: ${fault}`, async () => {
      const nodeArgs = [
        '--no-enable-source-maps',
        '--import',
        new URL(`own-fault.js?${new URLSearchParams({ fault })}`, import.meta.url).href,
      ];
      const server = await rig.serveApart({ innocent: `${imports} return {};` }, undefined, { nodeArgs });
      server.child.kill('SIGUSR2');
      const entry = await server.logged(({ msg }) => msg === 'a reflex failed' || reason.test(msg));
      assert.equal(entry.reflex, undefined);
      assert.deepEqual(await server.exited, { code: 1, signal: null });
    });
  }
});

describe('a faulty reflex in an embedded server', () => {
  const rig = useReflexRig();

  it('is counted, and leaves the program running and in charge of its own exit', async () => {
    rig.write({
      faulty: `return { onMessage() { void send('nobody', 'x'); setTimeout(() => process.exit(3)); void Promise.reject(new Error('stray')); throw new Error('thrown'); } };`,
    });
    const program = startNode(new URL('embedder.js', import.meta.url), [rig.scratch.path('config'), '4']);
    assert.deepEqual(await program.exited, { code: 7, signal: null }, program.failure('ended').message);
  });
});
