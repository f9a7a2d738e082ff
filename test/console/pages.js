import assert from 'node:assert/strict';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { httpUrl } from '../observe/support.js';
import { temporaryFolder } from '../support/processes.js';
import { card, go, MARKUP, open, page, rig, row, sees, showsAll } from './support.js';

export function pages() {
  it('says that the store has a damaged row', async () => {
    const journal = openLmdb(temporaryFolder());
    const { epoch } = await journal.acquire();
    await journal.commit([{ table: 'envelopes', key: '1', value: Buffer.from('junk') }], epoch);
    await journal.close();
    await rig.server({ journal });
    await open();
    await sees('The store has 1 damaged row.');
  });

  it('shows live figures, the chain and a load error, in light and dark, all from the server itself', async () => {
    const origins = new Set();
    page.on('request', (request) => origins.add(new URL(request.url()).origin));
    await rig.serve({ filter: 'return { onMessage() {} };' }, undefined, {
      pools: [{ id: 'reports', autoStart: false, secret: 's'.repeat(32) }],
    });
    const response = await open();
    assert.match(response.headers()['content-security-policy'], /default-src 'none'.*frame-ancestors 'none'/);
    await sees('filter', card('Reflex chain'));
    await (await rig.connect()).send('nobody', 'job', {}, { delivery: 'persistent' });
    await rig.change({ filter: 'return { onMessage( };' });
    await sees('waiting 1', card('Backlog'));
    await sees(/filter\.ts:3: /, page.getByRole('alert'));
    assert.equal(await page.locator('canvas').count(), 3);
    await rig.change({ filter: 'return { onMessage() {} };' });
    await page.getByRole('alert').waitFor({ state: 'detached' });

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.emulateMedia({ colorScheme: 'dark' });
    assert.notEqual(await background(), light);
    await go('Servers');
    await sees('reports', card('Pools'));
    assert.deepEqual([...origins], [httpUrl(rig.main, '')]);
    assert.match(await (await fetch(httpUrl(rig.main, '/console/licences.txt'))).text(), /^preact$[^]*MIT/m);
  });

  it("shows users' text as text, and redrives a dead letter", async () => {
    let broken = true;
    const handler = () => broken && Promise.reject(new Error(MARKUP));
    const desk = await rig.receiver(MARKUP, MARKUP, {
      schema: { title: `schema ${MARKUP}` },
      retry: { attempts: 1 },
      handler,
    });
    await desk.send(MARKUP, MARKUP, `body ${MARKUP}`, { until: 'processed' }).catch(() => (broken = false));
    await open('#services');
    await page.locator('.opener').press('Enter');
    await sees(`schema ${MARKUP}`);
    await go('Dead letters');
    await sees(`HANDLER_FAILED ${MARKUP}`);
    await page.locator('.opener').press('Enter');
    await sees(`body ${MARKUP}`);
    assert.equal(await page.locator('#injected').count(), 0);
    await page.getByRole('button', { name: 'Redrive', exact: true }).press('Enter');
    await desk.got.take(2);
    await sees('No dead letters.');
  });

  it('sends a test message by keyboard, and shows its way', async () => {
    await rig.serve({ stamp: `return { onMessage: () => ({ change: { headers: { seen: true } } }) };` });
    await rig.receiver('desk', 'job', { handler: ({ n }) => ({ doubled: n * 2 }) });
    await open('#send');
    await page.getByLabel('Verb').focus();
    for (const text of ['r', 'desk', 'job', '{"n":21']) {
      await page.keyboard.type(text);
      await page.keyboard.press('Tab');
    }
    await page.keyboard.press('Enter');
    await sees('The body is not JSON');
    await page.getByLabel('Body').fill('{"n":21}');
    await page.getByLabel('Event').press('Enter');
    await sees('"doubled": 42');
    await sees('acknowledged');
    assert.deepEqual(await page.locator('.journey .badge').allTextContents(), [
      'changed',
      'accepted',
      'delivered',
      'acknowledged',
    ]);
  });

  it("traces others' messages, and finds one by its id", async () => {
    const sender = await rig.connect({ name: 'shop' });
    await open('#trace');
    await page.getByRole('button', { name: 'Start' }).click();
    await sees('Waiting for a message');
    const { id } = await sender.send('nobody', 'job', {}, { delivery: 'persistent' });
    await sees('job from shop to nobody');
    await page.getByLabel('Message id').fill(id);
    await page.keyboard.press('Enter');
    await sees('no service', card('Where is a message?'));
    await go('Mailboxes');
    await sees('nobody', card('Largest first'));
  });

  it('shows what a shadow would have done, and tells that apart in a trace', async () => {
    const cap = `return { onMessage({ body }) {
      if (body < 0) throw new Error('below zero');
      if (body === 0) return { change: { priority: 1 } };
      if (body > 100) return { reject: ${JSON.stringify(MARKUP)} };
    } };`;
    await rig.serve({ cap }, [{ use: 'cap', shadow: true }]);
    const desk = await rig.receiver('desk', 'pay');
    await open('#trace');
    await page.getByRole('button', { name: 'Start' }).click();
    await sees('Waiting for a message');
    for (const amount of [1, 0, -1]) await desk.send('desk', 'pay', amount);
    const { id } = await desk.send('desk', 'pay', 500);
    await sees('would have rejected it');
    await go('Reflexes');
    const report = card('What cap would have done');
    await sees('would have refused 1, changed 1 and failed on 1', report);
    for (const text of [id, 'pay for desk', MARKUP]) await sees(text, row('would have rejected'));
    await sees('priority', row('would have changed'));
    await sees('below zero', row('would have failed'));
    await showsAll('shadow');
  });
}
