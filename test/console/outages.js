import assert from 'node:assert/strict';
import { bodies, eventually, range } from '../support/rig.js';
import { button, card, failing, open, page, rig, sees, showsAll, untilDead } from './support.js';

/** How many separate stretches of its time a chart has drawn in colour. */
function stretchesIn(title) {
  return card(title)
    .locator('canvas')
    .evaluate((canvas) => {
      const { data, width } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
      const columns = Array(width).fill(' ');
      for (let at = 0; at < data.length; at += 4)
        if (data[at + 3] > 100 && data[at + 2] - data[at] > 60) columns[(at / 4) % width] = '#';
      return columns.join('').match(/#+/g)?.length ?? 0;
    });
}

const setHidden = (hidden) =>
  page.evaluate((value) => {
    Object.defineProperty(document, 'hidden', { value, configurable: true });
    document.dispatchEvent(new Event('visibilitychange'));
  }, hidden);

export function outages() {
  it('draws a gap for the time that its tab was hidden, and no rate for it', async () => {
    const sender = await rig.connect();
    const send = () => sender.send('nobody', 'job', {}, { delivery: 'persistent' });
    await send();
    await page.clock.install();
    await open();
    await sees('accepted 0', card('Per second'));
    await setHidden(true);
    await page.clock.fastForward(20_000);
    await Promise.all(range(500).map(send));
    await setHidden(false);
    await sees('waiting 501', card('Backlog'));
    await eventually(async () => (await stretchesIn('Backlog')) >= 2);
    assert.match(await card('Per second').textContent(), /accepted [–0]/);
  });

  it('says that a server is silent long before its connection ends, and draws that time as a gap', async () => {
    const server = await rig.process();
    await (await rig.connect()).send('nobody', 'job', {}, { delivery: 'persistent' });
    await open();
    await sees('accepted 0', card('Per second'));
    server.child.kill('SIGSTOP');
    await sees('not answering');
    await sees(/has not answered since \d{4}-/, page.getByRole('alert'));
    await showsAll('silent');
    server.child.kill('SIGCONT');
    await sees(/^live$/);
    assert.equal(await page.getByRole('alert').count(), 0);
    await eventually(async () => (await stretchesIn('Backlog')) >= 2);
  });

  it('keeps no click for later while the server is silent', async () => {
    const server = await rig.process();
    const desk = await failing('desk', 'job');
    for (const n of range(2)) await desk.send('desk', 'job', n);
    await untilDead(desk, 2);
    desk.mended = true;
    await open('#dead-letters');
    await sees('Showing 2 of 2');
    server.child.kill('SIGSTOP');
    await sees('not answering');
    await button('Redrive').first().click({ force: true });
    server.child.kill('SIGCONT');
    await sees(/^live$/);
    await button('Redrive').last().click();
    await sees('Showing 1 of 1');
    assert.deepEqual(bodies(await desk.deadLetters({ bodies: true })), [0]);
  });

  it('draws a restart as a gap', async () => {
    await rig.serve({});
    await (await rig.connect()).send('nobody', 'job', {}, { delivery: 'persistent' });
    await page.clock.install();
    await open();
    await sees('accepted 0', card('Per second'));
    await rig.main.close();
    await sees('reconnecting');
    await page.clock.fastForward(10_000);
    await rig.restart();
    await eventually(async () => (await stretchesIn('Backlog')) >= 2);
  });

  it('resumes a trace after a restart, says what it has missed, and takes its banners down', async () => {
    await rig.serve({});
    await open('#trace?event=job&id=none.1');
    await button('Start').click();
    await sees('Waiting for a message');
    await rig.main.close();
    await sees('reconnecting');
    assert.equal(await page.getByRole('alert').count(), 1);
    await rig.restart();
    await sees('The trace was interrupted');
    await (await rig.connect({ name: 'shop' })).send('nobody', 'job', {}, { delivery: 'persistent' });
    await sees('job from shop to nobody');
    assert.equal(await page.getByRole('alert').count(), 0);
  });
}
