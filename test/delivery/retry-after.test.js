import assert from 'node:assert/strict';
import { once } from 'node:events';
import { JSONRPCErrorException } from 'json-rpc-2.0';
import { Arrivals, refused, useRig } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';

const HOUR = 3_600_000;
const busy = (fields) => Object.assign(new Error('busy'), fields);

describe('an error that says when to try again', () => {
  const rig = useRig();

  /** A worker that throws each of `errors` in turn, and then succeeds. `times` has when each run began. */
  async function failing(retry, errors) {
    const times = [];
    const handler = () => {
      if (times.push(performance.now()) <= errors.length) throw busy(errors[times.length - 1]);
    };
    return Object.assign(await rig.receiver('crm', 'call', { retry, handler }), { times });
  }
  const processed = (worker) => worker.send('crm', 'call', {}, { until: 'processed' });
  const attemptsOf = ({ got }) => got.all.map(({ attempt }) => attempt);

  it('waits retryAfterMs in place of the backoff, and costs an attempt', async () => {
    const worker = await failing({ attempts: 2, backoffMs: HOUR }, [{ retryAfterMs: 150 }, { retryAfterMs: HOUR }]);
    await refused(processed(worker), 'HANDLER_FAILED');
    assert.deepEqual(attemptsOf(worker), [1, 2]);
    assert.ok(worker.times[1] - worker.times[0] >= 149);
  });

  it('costs none with countsAsAttempt: false, even on the last', async () => {
    const free = { countsAsAttempt: false };
    const worker = await failing({ attempts: 2, backoffMs: 1 }, [free, {}, { ...free, retryAfterMs: 0 }, free]);
    await processed(worker);
    assert.deepEqual(attemptsOf(worker), [1, 1, 2, 2, 2]);
  });

  it('does not retry a request, or an error that is not retryable', async () => {
    const free = { countsAsAttempt: false, retryAfterMs: 1 };
    const worker = await failing({}, [free, { ...free, retryable: false }]);
    await refused(worker.request('crm', 'call'), 'HANDLER_FAILED');
    await refused(processed(worker), 'HANDLER_FAILED');
    assert.equal(worker.times.length, 2);
  });

  it('does not retry a message that was cancelled while it ran', async () => {
    async function handler(body, { signal }) {
      if (body === 'next') return;
      if (!signal.aborted) await once(signal, 'abort');
      throw busy({ countsAsAttempt: false, retryAfterMs: 0 });
    }
    const worker = await rig.receiver('crm', 'call', { handler });
    const { id } = await worker.submit('crm', 'call', 'cancelled');
    await worker.got.next();
    await worker.cancel(id);
    await worker.send('crm', 'call', 'next');
    assert.equal((await worker.got.next()).body, 'next');
  });

  it('waits on through a restart, with its orderKey', async () => {
    const first = await rig.server();
    const worker = await failing({}, [{ retryAfterMs: HOUR, countsAsAttempt: false }]);
    for (const body of ['waits', 'behind']) await worker.send('crm', 'call', body, { orderKey: 'k' });
    await processed(worker);
    await first.close();
    await rig.server({ data: first.data, port: first.port });
    await processed(worker);
    assert.equal(worker.times.length, 3);
  });

  it('falls back on the backoff for a wait that is no number', async () => {
    const waits = [NaN, Infinity, '3600000', null, -5].map((retryAfterMs) => ({ retryAfterMs }));
    const worker = await failing({ attempts: 6, backoffMs: 1 }, waits);
    await processed(worker);
    assert.deepEqual(attemptsOf(worker), [1, 2, 3, 4, 5, 6]);
  });

  it('is taken by nack(), and in the error data of JSON-RPC', async () => {
    const retry = { attempts: 1, backoffMs: HOUR };
    const later = { retryAfterMs: 1, countsAsAttempt: false };
    const mailbox = await rig.connect({ name: 'mailbox', events: { call: { retry } } });
    await mailbox.send('mailbox', 'call', {});
    await (await mailbox.get()).nack(busy(later));
    assert.equal((await mailbox.get({}, { timeoutMs: HOUR })).attempt, 1);

    const got = new Arrivals();
    const rpc = await openRpc(rig, (message) => {
      got.push(message);
      if (got.all.length === 1) throw new JSONRPCErrorException('busy', 429, later);
      return null;
    });
    await rpc.request('hello', { service: { name: 'crm', events: { call: { retry } } } });
    await processed(mailbox);
    assert.deepEqual(attemptsOf({ got }), [1, 1]);
  });
});
