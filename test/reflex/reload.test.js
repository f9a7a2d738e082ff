import assert from 'node:assert/strict';
import { renameSync, rmSync, symlinkSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { bodiesOf, reflexOf, upTo, useReflexRig } from '../support/reflexes.js';

describe('saving a reflex', () => {
  const rig = useReflexRig();
  const stamp = (version, more = '') =>
    `${more} return { onMessage: ({ headers }) => ({ change: { headers: { stamps: (headers.stamps ?? '') + '${version}' } } }) };`;
  const echo = () => rig.receiver('echo', 'say', { handler: (body, { headers }) => headers.stamps });

  /** Makes the change, and resolves to what the log then says of the reload. */
  async function outcomeOf(change) {
    const { logs } = rig.main;
    const from = logs.all.length;
    change();
    return logs.until((all) => all.slice(from).find(({ msg }) => /^reflexes (not )?reloaded/.test(msg)));
  }
  const save = (file, content) => outcomeOf(() => rig.save(file, content));

  it('under load loses, repeats and reorders nothing, whatever is saved', async () => {
    await rig.serve({ a: stamp(0) });
    const [receiver, sender] = [await echo(), await rig.connect()];
    let [sent, saving] = [0, true];
    const states = [];
    for (const service of [receiver, sender]) service.on('state', (state) => states.push(state));
    const load = (async () => {
      while (saving)
        await Promise.all(
          upTo(100).map(() =>
            sender.send('echo', 'say', sent++, { delivery: sent % 7 ? 'transient' : 'guaranteed', until: 'processed' }),
          ),
        );
    })();
    for (const version of upTo(9).slice(1)) {
      if (version === 3) assert.match((await save('reflexes/a.ts', '\nexport default {{')).reason, /a\.ts:2/);
      if (version === 6) assert.match((await save('reflexes/a.ts', '')).reason, /a\.ts:1/);
      await save(
        'reflexes/a.ts',
        reflexOf(version % 2 ? stamp(version).replace('onMessage:', 'onMessage: async') : stamp(version)),
      );
      await receiver.got.until((all) => all.at(-1).headers.stamps === `${version}`);
    }
    saving = false;
    await load;
    assert.deepEqual(bodiesOf(receiver.got.all), upTo(sent));
    assert.deepEqual(
      receiver.got.all.map(({ headers }) => headers.stamps).filter((one, index, all) => one !== all[index - 1]),
      upTo(9).map(String),
    );
    assert.deepEqual(states, []);
  });

  it('sets up only what has changed', async () => {
    await rig.serve({ a: stamp('a', `probe.note('a');`), b: stamp('b', `probe.note('b');`) });
    await save('reflexes/b.ts', reflexOf(stamp('c', `probe.note('c');`)));
    await save('config/reflexes.json', JSON.stringify({ reflexes: [{ use: 'b' }, { use: 'a' }] }));
    assert.equal(await (await echo()).request('echo', 'say'), 'ca');
    assert.deepEqual(rig.notes.all, ['a', 'b', 'c']);
  });

  it('shows a pass one version, and disposes of that after its last call', async () => {
    await rig.serve({
      a: `return { async onMessage() { probe.note('waiting'); await probe.gate('go'); } };`,
      b: `return { onMessage() { probe.note(signal.aborted); return { change: { headers: { stamps: 'old' } } }; }, dispose: () => probe.note('disposed, aborted: ' + signal.aborted) };`,
    });
    const service = await echo();
    const replies = upTo(2).map(() => service.request('echo', 'say'));
    await rig.notes.next();
    await rig.change({ b: stamp('new') });
    rig.gate('go').resolve();
    assert.deepEqual(await Promise.all(replies), ['old', 'new']);
    assert.deepEqual(rig.notes.all, ['waiting', false, 'disposed, aborted: true']);
  });

  it('follows an imported file, also through its absence', async () => {
    rig.scratch.write({ 'lib/word.ts': `export default 'one';` });
    await rig.serve({
      a: `const word = (await import('../lib/word.js')).default; return { onMessage: () => ({ change: { headers: { stamps: word } } }) };`,
    });
    const service = await echo();
    await save('lib/word.ts', `export default 'two';`);
    assert.match((await outcomeOf(() => rmSync(rig.scratch.path('lib/word.ts')))).reason, /a\.ts:3/);
    assert.equal(await service.request('echo', 'say'), 'two');
    await save('lib/word.ts', `export default 'three';`);
    assert.equal(await service.request('echo', 'say'), 'three');
  });

  it('keeps the last good chain when a file is missing or broken', async () => {
    await rig.serve({ a: stamp('good') });
    const service = await echo();
    const faults = [
      [() => rig.save('reflexes/a.ts', reflexOf(`throw new Error('broken');`)), /a\.ts:3.*broken/],
      [() => rig.save('reflexes/a.ts', reflexOf(`return { onMesage() {} };`)), /Did you mean "onMessage"/],
      [() => rmSync(rig.scratch.path('reflexes/a.ts')), /reflexes\.json:1: no file in/],
      [() => rig.save('config/reflexes.json', ''), /reflexes\.json:1/],
      [() => rmSync(rig.scratch.path('config/reflexes.json')), /is gone/],
    ];
    for (const [fault, reason] of faults) {
      assert.match((await outcomeOf(fault)).reason, reason);
      assert.equal(await service.request('echo', 'say'), 'good');
    }
    rig.save('reflexes/a.ts', reflexOf(stamp('mended')));
    await save('config/reflexes.json', '{ "reflexes": [{ "use": "a" }] }');
    assert.equal(await service.request('echo', 'say'), 'mended');
  });

  it('that is not listed logs the entry that would run it', async () => {
    const server = await rig.serve({ a: stamp('a') });
    rig.save('reflexes/fresh.ts', reflexOf(stamp('fresh')));
    await server.logs.find(({ msg }) => msg.includes('add {"use":"fresh"} to reflexes.json'));
    assert.equal(server.reflexes().length, 1);
  });

  it('by a swap of a ConfigMap link reloads once each time', async () => {
    const { path, write } = rig.scratch;
    const publish = (version) => {
      write({ [`reflexes/..${version}/a.ts`]: reflexOf(stamp(version, `probe.note(${version});`)) });
      symlinkSync(`..${version}`, path('reflexes/..next'));
      renameSync(path('reflexes/..next'), path('reflexes/..data'));
      rmSync(path(`reflexes/..${version - 1}`), { recursive: true, force: true });
    };
    publish(0);
    symlinkSync('..data/a.ts', path('reflexes/a.ts'));
    const server = await rig.serve({}, ['a']);
    for (const version of [1, 2]) await outcomeOf(() => publish(version));
    await server.reload();
    assert.equal(await (await echo()).request('echo', 'say'), '2');
    assert.deepEqual(rig.notes.all, [0, 1, 2]);
  });

  it('1,000 times under load leaves one handler, no stray timer and a flat heap', async function () {
    // Each reload bundles the reflex anew.
    this.timeout(600_000);
    const source = `const { setTimeout: sleep } = await import('node:timers/promises');
      const megabyte = new Array(131072).fill(0.5);
      const tick = () => state.ticks?.push(options.n);
      setInterval(tick, 1);
      const again = setTimeout(() => { tick(); again.refresh(); }, 1);
      void (async () => { for (;;) tick(await sleep(1)); })();
      const ticks = async () => { state.ticks = []; await sleep(20); return [...new Set(state.ticks)]; };
      return {
        service: { name: 'local', events: { ticks: { handler: ticks }, count: { handler: (n) => [n, megabyte.length] } } },
        async onMessage() { metrics.count('seen'); },
        quotas: [{ concurrency: 100 }],
      };`;
    const server = await rig.serve({ a: source }, [{ use: 'a', options: { n: 0 } }]);
    const client = await rig.connect();
    const [listeners, heap] = [process.listenerCount('uncaughtException'), heapMegabytes()];
    for (const n of upTo(1000)) {
      const replies = upTo(10).map(async (m) => assert.equal((await client.request('local', 'count', m))[0], m));
      await Promise.all([rig.change({}, [{ use: 'a', options: { n } }]), ...replies]);
    }
    assert.deepEqual(await client.request('local', 'ticks'), [999]);
    assert.deepEqual([server.reflexes()[0].metrics.seen, (await client.services('local')).length], [10_001, 1]);
    assert.equal(process.listenerCount('uncaughtException'), listeners);
    assert.deepEqual(
      server.logs.all.filter(({ level }) => level >= 40),
      [],
    );
    const growth = heapMegabytes() - heap;
    assert.ok(growth < 20, `the heap grew by ${growth} MB`);
  });
});

function heapMegabytes() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  return process.memoryUsage().heapUsed / 1e6;
}
