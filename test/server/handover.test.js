import assert from 'node:assert/strict';
import { startLongJobs } from '../support/long-jobs.js';
import { bodies, eventually, gate, nextState, refused, useRig } from '../support/rig.js';

describe('a planned restart', () => {
  const rig = useRig();
  // Beyond the test's own time limit, so a stop that waits for a job fails.
  const patient = { shutdownMs: 600_000 };
  const again = ({ data, port }, options) => rig.server({ data, port, ...options });

  /** A job that runs at a worker whose link can be kept away, with a rival that would take it. */
  async function runningJob(server) {
    const [proxy, go, shop] = [await rig.proxy(server), gate(), await rig.connect()];
    const worker = await rig.receiver('worker', 'job', { handler: () => go }, { servers: proxy.url });
    const { id } = await shop.submit('worker', 'job', 'long');
    await worker.got.next();
    const rival = await rig.receiver('worker', 'job', { handler: () => 'rival' });
    return { proxy, go, shop, worker, rival, id };
  }

  it('leaves running jobs with their workers, in order', async () => {
    const server = await rig.server(patient);
    const shop = await rig.connect();
    const finish = await startLongJobs(rig, shop, ['a', 'b'], [server.url, server.url]);
    await server.close();
    await again(server);
    await eventually(async () => (await shop.services({})).filter(({ connected }) => connected).length === 4);
    await finish();
  });

  it('keeps a job for a late worker through two restarts, and takes the answer that it had meanwhile', async () => {
    const server = await rig.server(patient);
    const { proxy, go, shop, worker, rival, id } = await runningJob(server);
    proxy.retarget(undefined);
    await server.close();
    go.resolve('first');
    await (await again(server)).close();
    await again(server);
    assert.equal(await shop.request('worker', 'job', 'other'), 'rival');
    proxy.retarget(server.port);
    assert.equal(await shop.result(id), 'first');
    assert.deepEqual([bodies(worker.got.all), bodies(rival.got.all)], [['long'], ['other']]);
  });

  it('hands a job on at no cost in attempts if its worker stays away', async () => {
    const server = await rig.server(patient);
    const { proxy, shop, rival, id } = await runningJob(server);
    await server.close();
    await proxy.close();
    await again(server, { limits: { requestGraceMs: 50, arrivalGraceMs: 50 } });
    assert.equal(await shop.result(id), 'rival');
    assert.equal((await rival.got.next()).attempt, 1);
  });

  it('sends unstarted requests again, and never one that has started', async () => {
    const server = await rig.server({ shutdownMs: 300 });
    const [go, shop] = [gate(), await rig.connect()];
    const worker = await rig.receiver('worker', 'ask', { handler: (body) => go.then(() => body) });
    const ask = (body, options) => shop.request('worker', 'ask', body, options);
    const abort = new AbortController();
    const started = refused(ask('started'), 'DISCONNECTED');
    const queued = ask('queued', { headers: { kept: 'yes' } });
    const aborted = refused(ask('aborted', { signal: abort.signal }), 'ABORTED');
    await eventually(async () => (await shop.services('worker'))[0].events.ask.waiting === 2);
    const [closed, lost] = [server.close(), nextState(shop, 'connecting')];
    const unread = ask('unread');
    await Promise.all([closed, lost]);
    abort.abort();
    go.resolve();
    await again(server);
    assert.deepEqual(await Promise.all([queued, unread]), ['queued', 'unread']);
    await Promise.all([started, aborted]);
    assert.deepEqual(bodies(worker.got.all).sort(), ['queued', 'started', 'unread']);
    assert.deepEqual(worker.got.all.find(({ body }) => body === 'queued').headers, { kept: 'yes' });
  });
});
