import assert from 'node:assert/strict';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { bodies, range } from '../support/rig.js';
import { agree, button, card, go, MARKUP, open, page, rig, row, search, sees, showsAll } from './support.js';

export function rooms() {
  it('lists, pages and searches rooms', async () => {
    const ann = await rig.connect();
    await open('#rooms');
    await sees('No rooms.');
    await Promise.all(range(103, 100).map((n) => ann.publish(`doc/${n}`, 'edit', n)));
    await ann.join('doc/202');
    await go('Next');
    await sees('Showing 3 of 103, page 2');
    await sees(/1,000 messages, 32 MiB, 1 d11\d+ B\d{4}-/, row('doc/202'));
    await showsAll('rooms');
    await search('DOC/19');
    await sees('Showing 10 of 10');
    await search('chat');
    await sees('Nothing matches “chat”.');
  });

  it('shows the history and members of a room that it may not join, and removes only the chosen message', async () => {
    const rules = [
      { users: ['admin'], administer: true },
      { users: ['ann'], rooms: [{ match: '*', join: true, publish: true }] },
    ];
    await rig.start({ users: usersOf('admin', 'ann'), anonymous: 'admin', rules });
    const ann = await rig.connect({ token: tokenOf('ann') });
    const room = `chat/${MARKUP}?a&b#c`;
    await ann.join(room, { info: { mood: MARKUP } });
    const texts = [`${'x'.repeat(30_000)} the end`, ...range(27, 1).map((n) => `line ${n} ${MARKUP}`)];
    const sent = await Promise.all(texts.map((text) => ann.publish(room, 'say', text)));

    await open('#rooms');
    await go(room);
    await sees('Showing 25, page 1');
    await go('Next');
    await sees('Showing 3, page 2');
    const oldest = sent.slice(0, 3).map(({ id }) => id);
    assert.deepEqual(await page.locator('.opener').allTextContents(), oldest.toReversed());
    await button(oldest[0]).click();
    await page.reload();
    await button('Show the rest').click();
    await sees('x the end');
    await showsAll('room');

    const [question] = await Promise.all([agree(), button('Remove', row('line 2 ')).click()]);
    assert.match(question, /ann: "line 2 /);
    await sees(`Removed ${oldest[2]}.`);
    await sees('Showing 2, page 2');
    assert.deepEqual(bodies(await ann.history(room)), texts.toSpliced(2, 1));

    await go('Members');
    await sees(`{"mood":"${MARKUP}"}`, row('ann'));
    await showsAll('members');
  });

  it('traces the publications of one room, and publishes a test message', async () => {
    const polite = `return { onMessage: ({ body }) => (body === 'rude' ? { reject: 'Be kind.' } : undefined) };`;
    await rig.serve({ polite }, [{ use: 'polite', match: { room: 'chat/*' } }]);
    const ann = await rig.connect({ name: 'ann' });
    await open('#rooms?room=chat/lobby');
    await sees('This room has no stored messages.');
    await go('Trace it');
    await button('Start').click();
    await sees('Waiting for a message');
    await ann.publish('chat/other', 'say', 'elsewhere');
    await ann.send('chat/lobby', 'say', 'mail', { delivery: 'persistent' });
    await ann.publish('chat/lobby', 'say', 'rude').catch(() => {});
    await ann.publish('chat/lobby', 'say', 'hello');
    await sees(/^published$/);
    await sees('say from ann to room chat/lobby');
    const badges = await page.locator('.journey .badge').allTextContents();
    assert.deepEqual(badges, ['passed', 'published', 'rejected', 'refused']);
    await showsAll('room-trace');

    await go('Send');
    await page.getByLabel('Verb').selectOption('publish');
    await page.getByLabel('Room', { exact: true }).fill('chat/lobby');
    await page.getByLabel('Event').fill('notice');
    await button('Send').click();
    await sees('"position"');
    await go('room chat/lobby');
    await sees('notice', card('chat/lobby'));
    await go('Reflexes');
    await sees(/^room chat\/\*$/);
  });
}
