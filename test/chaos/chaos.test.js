import assert from 'node:assert/strict';
import { usePostgres } from '../support/postgres.js';
import { ClusterRig } from './cluster-rig.js';
import { Rig } from './rig.js';
import { collect, judge, runChaos, sendUpTo } from './run.js';

const none = { lost: [], handledTwice: [], outOfOrder: [], neverSent: [] };

function assertClean(report, messages) {
  assert.ifError(report.error);
  assert.deepEqual(report.violations, none);
  assert.equal(report.confirmed, messages);
}

function assertAccountedFor({ error, violations, features, endings }) {
  assert.ifError(error);
  assert.deepEqual(
    Object.entries(violations).filter(([, found]) => found.length > 0),
    [],
  );
  for (const feature of ['copies', 'ttlMs', 'delayMs', 'orderKey', 'sticky', 'quota', 'get', 'until', 'submit'])
    assert.ok(features[feature] > 0, `no message had ${feature}`);
  for (const [ending, count] of Object.entries(endings)) assert.ok(count > 0, `no message was ${ending}`);
}

/** Kills the server while 200 confirmed messages wait for receivers that are away. */
function killWithMailWaiting(script) {
  const rig = new Rig({ seed: 1, serverCount: 1, script });
  return judge(rig, async () => {
    await Promise.all(rig.receivers.map((receiver) => receiver.kill()));
    await sendUpTo(rig, 200);
    await rig.servers[0].kill();
    await rig.servers[0].start();
    await Promise.all(rig.receivers.map((receiver) => receiver.start()));
    assert.ok(await rig.until(() => rig.allOn('main'), 10_000), 'the clients come back');
    return collect(rig, 1500);
  });
}

describe('chaos', function () {
  // Each takes under 20 s. The rest is for a stalled run to give up and say why.
  this.timeout(300_000);

  it('loses, repeats and reorders nothing on one server', async () => {
    const report = await runChaos({ seed: 1, messages: 20_000, faults: 9, serverCount: 1 });
    assertClean(report, 20_000);
    assert.deepEqual(report.refused, {});
  });

  it('loses nothing with a spare, and fails over to it', async () => {
    const report = await runChaos({ seed: 2, messages: 10_000, faults: 6, serverCount: 2 });
    assertClean(report, 10_000);
    assert.deepEqual(report.failoversMs.map(Number.isFinite), [true]);
  });

  it('accounts for every message when features are mixed', async () => {
    assertAccountedFor(await runChaos({ seed: 1, messages: 4000, faults: 6, serverCount: 1, workload: 'mixed' }));
  });

  it('shows every member of a room one order, with no gap that it is not told of', async () => {
    const report = await runChaos({ seed: 1, messages: 4000, faults: 6, serverCount: 1, workload: 'rooms' });
    assert.ifError(report.error);
    assert.deepEqual(Object.values(report.violations).flat(), []);
    assert.equal(report.confirmed, 4000);
    assert.ok(report.handled >= 4000, 'the members have been shown the messages');
  });

  it('keeps waiting mail through a kill -9', async () => {
    assertClean(await killWithMailWaiting(), 200);
  });

  it('catches a server that confirms mail without storing it', async () => {
    const report = await killWithMailWaiting(new URL('forgetful-server.js', import.meta.url));
    assert.ifError(report.error);
    assert.equal(report.ok, false);
    assert.equal(report.violations.lost.length, 200);
  });
});

describe('chaos on a cluster', function () {
  this.timeout(120_000);
  const postgres = usePostgres();

  it('catches servers that allow one more than each quota and `copies`', async () => {
    const rig = new ClusterRig({ seed: 1, postgres, excess: 1 });
    const { error, violations } = await judge(rig, async () => {
      await sendUpTo(rig, 500);
      await collect(rig);
      // Only later mail shows that the acknowledgements are on disk.
      await sendUpTo(rig, 700);
      return collect(rig);
    });
    assert.ifError(error);
    assert.deepEqual(violations.lost, []);
    assert.match(violations.copiesExceeded.join(), /^3 of /);
    assert.match(violations.quotaExceeded.join(), /4 of "report".*4 of "render"/);
  });
});
