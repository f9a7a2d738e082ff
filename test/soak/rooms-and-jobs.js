// The load of a soak on rooms, steps and schedules.
import assert from 'node:assert/strict';
import { upTo } from '../support/reflexes.js';

export async function startRooms(stage) {
  const { ledger, every } = stage;
  const [author, reader] = await Promise.all([stage.connect(), stage.connect()]);
  await reader.join('lobby', {
    events: { say: (_, { id }) => ledger.end(id, 'handled'), typing() {} },
    onMembers() {},
    onGap: () => stage.surprise('a steady member had a gap'),
  });

  every(100, '10 publications, and a transient one', async (n) => {
    await author.publish('lobby', 'typing', true, { delivery: 'transient' });
    for (const { id } of await Promise.all(upTo(10).map(() => author.publish('lobby', 'say', { n }))))
      ledger.confirm(id);
  });
  every(200, 'guest of an old room and a new one', async (n) => {
    const guest = await stage.connect();
    const options = { last: 50, info: { n }, events: { '*'() {} }, onMembers() {} };
    const [lobby] = await Promise.all([guest.join('lobby', options), guest.join(`doc/${n}`, options)]);
    await guest.publish(`doc/${n}`, 'edit', { n });
    assert.equal((await guest.history(`doc/${n}`)).length, 1);
    if (n % 2 === 0) await lobby.leave();
    await guest.close();
  });
}

export async function startJobs(stage) {
  const { every } = stage;
  const owner = await stage.connect();
  const sum = {
    concurrency: 8,
    async handler({ n }, { step, progress }) {
      progress(n);
      const parts = await Promise.all(upTo(3).map((part) => step(`part-${part}`, 'adder', 'part', n)));
      return parts.reduce((total, part) => total + part);
    },
  };
  await stage.connect({ name: 'adder', events: { sum, part: { handler: (n) => n }, poll: { handler() {} } } });

  every(200, 'job of three steps, and a cancelled job', async (n) => {
    const { id } = await owner.submit('adder', 'sum', { n });
    assert.equal(await owner.result(id, { timeoutMs: 30_000, onProgress() {} }), 3 * n);
    assert.equal(await owner.cancel((await owner.submit('adder', 'sum', { n }, { delayMs: 60_000 })).id), true);
  });
  every(1000, 'schedule added, listed with its jobs and removed', async (n) => {
    await owner.request('schedule', 'add', { name: `poll-${n}`, everyMs: 100, to: 'adder', event: 'poll' });
    await stage.pause(500);
    await Promise.all([owner.request('schedule', 'list'), owner.jobs({ to: 'adder' })]);
    await owner.request('schedule', 'remove', { name: `poll-${n}` });
  });
}
