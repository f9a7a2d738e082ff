import assert from 'node:assert/strict';
import { connect } from 'reflexmq';
import { eventually } from '../support/rig.js';
import { useExample } from './support.js';

describe('the orders example', () => {
  const example = useExample('orders');
  let server;
  before(async () => (server = await example.serve('serve')));

  it('ships, retries, dead-letters and redrives as its README says', async () => {
    assert.match(
      (await example.run('shop.js')).split('\n').sort().join('\n'),
      /^A is paid\nB is paid\nC failed: .*declined.*\nD failed: .*bank is down.*$/,
    );
    for (const line of [/^charged B at attempt 3/, /^shipped A/, /^shipped B/]) await server.printed(line);

    const letters = await example.run('dead-letters.js\n');
    assert.match(letters, /'C'\W+1 .*declined/);
    assert.match(letters, /'D'\W+3 .*bank is down/);

    await example.run('touch');
    assert.equal(await example.run('dead-letters.js D'), 'redriven: 1');
    await server.printed(/^shipped D/);
    assert.deepEqual(server.logs.flatMap(({ msg }) => /^shipped (\w)/.exec(msg)?.[1] ?? []).sort(), ['A', 'B', 'D']);
  });

  it('builds the nightly report in steps, shows its progress and cancels it', async () => {
    assert.match(await example.run('schedules'), /^nightly +0 2 \* \* \* Europe\/Berlin +reports +build/m);
    assert.match(await example.run('run-report.js\n'), /\n\d+ of 12 stores\nthe total is 7800$/);
    assert.match(await example.run('--cancel'), /\n\d+ of 12 stores\nno report: CLEARED$/);

    const operator = await connect({ servers: `ws://127.0.0.1:${example.ports[7600]}` });
    const steps = await eventually(async () => {
      const { jobs } = await operator.jobs({ to: 'ledger' });
      return jobs.every(({ endedAt }) => endedAt !== undefined) && jobs;
    }).finally(() => operator.close());
    assert.equal(steps.length, 24);
    assert.ok(steps.some(({ error }) => error?.code === 'CLEARED'));
  });

  it('has had every command of its README run', () => assert.deepEqual(example.untried(), []));
});
