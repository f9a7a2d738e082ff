import assert from 'node:assert/strict';
import { bodies, range } from '../support/rig.js';
import { agree, button, failing, go, open, page, rig, row, search, sees, untilDead } from './support.js';

export function actions() {
  const idle = () => page.locator('[aria-disabled=true]').first().waitFor({ state: 'detached' });

  it('redrives one letter for a double click, though the next has moved under the pointer', async () => {
    const desk = await failing('desk', 'job');
    for (const n of range(6)) await desk.send('desk', 'job', n);
    await untilDead(desk, 6);
    desk.mended = true;
    await open('#dead-letters');
    await button('Redrive').first().dblclick({ delay: 60 });
    await sees('Redrove 1 dead letter.');
    await idle();
    // The second half of a double click that is slower than any pause.
    await button('Redrive').first().dispatchEvent('click', { detail: 2 });
    await idle();
    assert.deepEqual(bodies(await desk.deadLetters({ bodies: true })), [1, 2, 3, 4, 5]);
  });

  it('redrives or purges only the chosen copy of a broadcast', async () => {
    await rig.server();
    const screens = await Promise.all(
      ['left', 'middle', 'right'].map((name) => failing(name, 'show', { type: 'screen' })),
    );
    await screens[0].broadcast({ type: 'screen' }, 'show', {});
    await untilDead(screens[0], 3);
    for (const screen of screens) screen.mended = true;
    await open('#dead-letters');
    await button('Redrive', row('copy for middle')).click();
    await screens[1].got.take(2);
    await Promise.all([agree(), button('Purge', row('copy for left')).click()]);
    await sees('Purged 1 dead letter.');
    assert.deepEqual(
      (await screens[0].deadLetters()).map(({ serviceName }) => serviceName),
      ['right'],
    );
    assert.deepEqual(
      screens.map(({ got }) => got.all.length),
      [1, 2, 1],
    );
  });

  it('says how many it will purge, and spares those that die while it asks', async () => {
    const [desk] = [await failing('desk', 'job'), await failing('shop', 'job')];
    for (const to of ['desk', 'desk', 'shop']) await desk.send(to, 'job', to);
    await untilDead(desk, 3);
    await open('#dead-letters');
    await search('DESK');
    const clicked = button('Purge all (2)').click();
    const dialog = await page.waitForEvent('dialog');
    assert.equal(dialog.message(), 'Delete 2 dead letters matching “DESK” for good?');
    await desk.send('desk', 'job', 'later');
    await untilDead(desk, 4);
    await Promise.all([dialog.accept(), clicked]);
    await sees('Purged 2 dead letters.');
    assert.deepEqual(bodies(await desk.deadLetters({ bodies: true })), ['shop', 'later']);
  });

  it('leads from a message to its own dead letter, and not to those whose ids begin alike', async () => {
    const desk = await failing('desk', 'job');
    const sent = await Promise.all(range(12).map((n) => desk.submit('desk', 'job', n)));
    const [{ id }] = sent;
    assert.ok(sent.at(-1).id.startsWith(id));
    await untilDead(desk, 12);
    desk.mended = true;
    for (const place of [`#trace?id=${id}`, `#jobs?id=${id}&open=${id}`]) {
      await open(place);
      await go('Find its dead letter');
      await sees('Showing 1 of 1');
    }
    const [question] = await Promise.all([agree(), button('Redrive all (1)').click()]);
    assert.equal(question, `Redrive 1 dead letter of ${id}?`);
    await sees('Redrove 1 dead letter.');
    await go('Show all');
    await sees('Showing 11 of 11');
  });

  it('tells what an action did where that can be seen, far down a list', async () => {
    const desk = await failing('desk', 'job');
    await Promise.all(range(60).map((n) => desk.send('desk', 'job', n)));
    await untilDead(desk, 60);
    await open('#dead-letters');
    await Promise.all([agree(), button('Purge').last().click()]);
    const { y } = await page.getByText('Purged 1 dead letter.').boundingBox();
    assert.ok(y >= 0 && y < page.viewportSize().height, `at ${y} px`);
  });

  it('sends once for a double click, and never a number that it has rounded', async () => {
    const desk = await rig.receiver('desk', 'job');
    await open('#send?to=desk&event=job');
    await page.getByLabel('Body').fill('{"id":9007199254740993}');
    await button('Send').click();
    await sees('9007199254740993, which is too large to stay exact');
    await page.getByLabel('Body').fill('{"id":"\\"9007199254740993","share":0.9007199254740993}');
    await page.getByRole('alert').waitFor({ state: 'detached' });
    await button('Send').dblclick({ delay: 60 });
    await sees('acknowledged');
    await idle();
    await desk.send('desk', 'job', 'last', { until: 'processed' });
    assert.deepEqual(bodies(desk.got.all), [{ id: '"9007199254740993', share: 0.9007199254740993 }, 'last']);
  });
}
