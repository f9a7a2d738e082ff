import assert from 'node:assert/strict';
import { enter } from '../rooms/support.js';
import { router } from '../shipped/routing-support.js';
import { useReflexRig } from '../support/reflexes.js';
import { httpUrl } from './support.js';

const context = { traceparent: '00-0123456789abcdef0123456789abcdef-0123456789abcdef-01', tracestate: 'shop=1' };
const contextOf = ({ headers: { traceparent, tracestate } }) => ({ traceparent, tracestate });

describe('the W3C trace context', () => {
  const rig = useReflexRig();

  async function assertArrives(to, ...receivers) {
    await (await rig.connect()).send(to, 'job', {}, { headers: context });
    for (const { got } of receivers) assert.deepEqual(contextOf(await got.next()), context);
  }

  it('reaches every part of a forwarded message', async () => {
    const options = { groups: { a: ['a'], b: ['b'] }, table: [{ event: 'job', to: ['a', 'b'] }] };
    await rig.serve({}, [{ use: 'forward', match: { service: 'both' }, options }]);
    await assertArrives('both', await rig.receiver('a', 'job'), await rig.receiver('b', 'job'));
  });

  it('crosses to another server with the router', async () => {
    const there = await rig.server();
    const desk = await rig.receiver('desk', 'job');
    rig.main = await rig.serve({}, [router([{ service: 'desk', to: { server: there.url } }])]);
    await assertArrives('desk', desk);
  });

  it('goes with what a reflex sends', async () => {
    await rig.serve({
      audit: `return { async onAccept({ headers }) { await send('audit', 'job', {}, { headers }); } };`,
    });
    await assertArrives('desk', await rig.receiver('desk', 'job'), await rig.receiver('audit', 'job'));
  });

  it('reaches the members of a room, and stays in its history', async () => {
    await rig.server({ routes: [{ path: '/news', verb: 'publish', room: 'news', event: 'say' }] });
    const ada = await rig.connect();
    const { got } = await enter(ada, 'news');
    await fetch(httpUrl(rig.main, '/news'), { method: 'POST', headers: context });
    assert.deepEqual([await got.next(), ...(await ada.history('news'))].map(contextOf), [context, context]);
  });

  it('goes from an HTTP call to its handler, and comes back with the reply', async () => {
    await rig.server({ routes: [{ path: '/jobs', service: 'desk', event: 'job' }] });
    const desk = await rig.receiver('desk', 'job');
    const response = await fetch(httpUrl(rig.main, '/jobs'), { method: 'POST', headers: context });
    assert.deepEqual(contextOf(await desk.got.next()), context);
    assert.deepEqual(contextOf({ headers: Object.fromEntries(response.headers) }), context);
  });
});
