import assert from 'node:assert/strict';
import { enter, roomsEntry } from '../rooms/support.js';
import { useRig } from '../support/rig.js';
import { call } from './support.js';

const route = { path: '/teams/:team/news', verb: 'publish', room: 'news/{team}', event: 'say' };

describe('a route with the verb publish', () => {
  const rig = useRig();

  it('publishes in the room that its path names, once for a key, and shows members no query', async () => {
    const server = await rig.server({ routes: [route] });
    const ada = await rig.connect();
    const { got } = await enter(ada, 'news/$& ü');
    const post = (team) =>
      call(server, `/teams/${team}/news?secret=1`, { body: 'hi', headers: { 'idempotency-key': 'k' } });

    const first = await post(encodeURIComponent('$& ü'));
    const { id, position, body, headers } = await got.next();
    assert.deepEqual([first.status, first.body], [202, { id, position }]);
    assert.deepEqual([body, headers], ['hi', { 'params.team': '$& ü' }]);
    assert.deepEqual((await post(encodeURIComponent('$& ü'))).body, first.body);
    await post('other');
    for (const room of ['news/$& ü', 'news/other']) assert.equal((await ada.history(room)).length, 1);
  });

  it('answers a refusal with its status', async () => {
    const reflexes = [roomsEntry({ match: 'news/*', events: { say: { schema: { type: 'string' } } } })];
    const server = await rig.server({ routes: [route], reflexes, limits: { roomBytes: 2 ** 16 } });
    const statusOf = async (team, body) => (await call(server, `/teams/${team}/news`, { body })).status;
    assert.equal(await statusOf('a', 1), 422);
    assert.equal(await statusOf('*', 'hi'), 400);
    assert.equal(await statusOf('a'.repeat(300), 'hi'), 400);
    assert.equal(await statusOf('a', 'x'.repeat(2 ** 16)), 429);
  });

  it('is refused at start-up if it cannot be meant', async () => {
    for (const { message, ...change } of [
      { room: undefined, message: /needs a "room" and an "event"/ },
      { verb: 'send', message: /room.*needs "verb": "publish"/ },
      { service: 'desk', message: /service.*not for the verb "publish"/ },
      { room: 'news/{tema}', message: /the path has no :tema/ },
      { room: 'news/:team', message: /must have \{team\}/ },
    ])
      await assert.rejects(rig.server({ routes: [{ ...route, ...change }] }), { code: 'INVALID_CONFIG', message });
  });
});
