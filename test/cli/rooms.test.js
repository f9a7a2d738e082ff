import assert from 'node:assert/strict';
import { enter, publishAll } from '../rooms/support.js';
import { ESCAPED, HOSTILE, jsonLinesOf, useCli } from './support.js';

describe('the commands for rooms', () => {
  const { rig, ok, fails, json, start } = useCli();

  it('publish, join and watch', async () => {
    const ada = await rig.connect();
    await publishAll(ada, 'chat/a', ['old', HOSTILE]);
    const member = start(['join', 'chat/a', '--last', '1', '--count', '2', '--members']);
    const watcher = start(['tail', '--room', 'chat/*', '--bodies', '--count', '1']);
    await Promise.all([member.said(/1 member: /), watcher.said(/Watching/)]);
    await Promise.all([ada.publish('other', 'say', 0), ada.send('chat/a', 'say', 0, { delivery: 'persistent' })]);

    const position = (await ok(['publish', 'chat/a', 'say', '"new"', '--as', 'bot'])).trim();
    const { code, out } = await member.ended;
    const [first, second, end] = out.split('\n');
    assert.deepEqual([code, end], [0, '']);
    assert.ok(first.endsWith(`say  "${ESCAPED}"`), first);
    assert.ok(second.endsWith(`${position}  from bot  say  "new"`), second);
    assert.match((await watcher.ended).out, /accepted +bot -> room chat\/a say +"new"\n$/);
  });

  it('join tells of a gap, and stops at its count within a batch', async () => {
    await publishAll(await rig.connect(), 'lobby', [1, 2, 3]);
    const { out, err } = await start(['join', 'lobby', '--after', 'elsewhere.9', '--count', '2', '--json']).ended;
    assert.match(err, /missed/);
    assert.deepEqual(
      jsonLinesOf(out).map(({ body }) => body),
      [1, 2],
    );
  });

  it('list rooms, show one, and remove a message', async () => {
    const ada = await rig.connect();
    const [first, second] = await publishAll(ada, 'lobby', ['one', 'two']);
    await Promise.all([enter(ada, 'lobby', { info: 'teal' }), ada.publish('other', 'say', 0)]);
    const [listed, shown, older] = await Promise.all([
      ok(['rooms', '--search', 'LOB']),
      ok(['rooms', 'lobby']),
      json(['rooms', 'lobby', '--before', second.position]),
    ]);
    assert.match(listed, /^ROOM +MEMBERS +MESSAGES .*\nlobby +1 +2 .*\n$/);
    assert.match(shown, /"teal"\n\nPOSITION.*\n.*"one"\n.*"two"\n$/);
    assert.equal(older.messages.at(-1).id, first.id);

    const clear = ['clear', '--room', 'lobby', '--position', first.position];
    assert.equal(await ok(clear), 'Cleared 1 message.\n');
    await Promise.all([fails(clear, 5, /keeps no message/), fails(clear.slice(0, 3), 2, /--position/)]);
    assert.equal((await ada.history('lobby')).length, 1);
  });
});
