import assert from 'node:assert/strict';
import { tokenOf } from '../shipped/policy-rig.js';
import { range } from '../support/rig.js';
import { button, card, failing, go, open, page, rig, row, search, sees, showsAll, untilDead } from './support.js';

const LONG_EVENT = 'com.example.billing.subscription.invoice.paymentfailedv2';

export function lists() {
  it('reaches every dead letter and all of its body, and keeps its place in the URL', async () => {
    const desk = await failing('Desk', 'sendInvoice');
    await Promise.all(range(204).map((n) => desk.send('Desk', 'sendInvoice', n)));
    await untilDead(desk, 204);
    const { id } = await desk.send('Desk', 'sendInvoice', `${'x'.repeat(30_000)} the end`);
    await untilDead(desk, 205);
    await open('#dead-letters');
    const seen = new Set();
    for (const [n, shown] of [100, 100, 5].entries()) {
      if (n > 0) await go('Next');
      await sees(`Showing ${shown} of 205, page ${n + 1}`);
      for (const one of await page.locator('.opener').allTextContents()) seen.add(one);
    }
    assert.equal(seen.size, 205);
    await button(id).click();
    await page.reload();
    await button('Show the rest').click();
    await sees('x the end');
    await go('Previous');
    await sees('page 2');

    for (const [text, expected] of [
      ['nothing', 'Nothing matches “nothing”.'],
      ['dESK', 'Showing 100 of 205, page 1'],
      [id, 'Showing 1 of 1'],
      ['INVOICE', 'Showing 100 of 205, page 1'],
    ]) {
      await search(text);
      await page.keyboard.press('Enter');
      await sees(expected);
    }
    await page.reload();
    await sees('page 1');
    assert.equal(await page.getByRole('searchbox').inputValue(), 'INVOICE');
  });

  it('reaches every service and mailbox, and all of a schema', async () => {
    const server = await rig.server();
    const till = (name, note = {}) => server.connect({ name, events: { note } });
    const tills = await Promise.all(range(104, 100).map((n) => till(`till-${n}`)));
    await till('till-last', { schema: { description: `${'x'.repeat(30_000)} the end` } });
    await Promise.all(range(104, 100).map((n) => tills[0].send(`till-${n}`, 'note', {})));
    await open('#services');
    await go('Next');
    await sees('Showing 5 of 105, page 2');
    await button('till-last').click();
    await button('Show the rest').click();
    await sees('x the end');
    for (const [text, expected] of [
      ['TILL-LAST', 'Showing 1 of 1'],
      ['NOTE', 'Showing 100 of 105'],
      [tills[103].id.toUpperCase(), 'till-203'],
      ['shop', 'Nothing matches “shop”.'],
    ]) {
      await search(text);
      await page.keyboard.press('Enter');
      await sees(expected);
    }
    await go('Mailboxes');
    await sees('Showing 100 of 104');
    await go('Next');
    await sees('till-203');
    await search('TILL-19');
    await sees('Showing 10 of 10');
    await search('shop');
    await sees('Nothing matches “shop”.');
  });

  it('says why mail waits', async () => {
    const resting = await rig.connect({ name: 'resting', events: { job: {} } });
    await resting.send('resting', 'job', {});
    await resting.update({ status: 'inactive' });
    const { id } = await resting.send('strict', 'job', 'text', { delivery: 'persistent' });
    await rig.receiver('strict', 'job', { schema: { type: 'number' } });
    await open('#mailboxes');
    await sees('1 inactive', row('resting'));
    await sees('a schema refuses 1', row('strict'));
    assert.equal(await page.getByText('no service').count(), 0);
    await open(`#trace?id=${id}`);
    await sees('a schema refuses 1', card('Where is a message?'));
  });

  it('counts the dead letters of other namespaces apart from those that it lists', async () => {
    const users = { root: { tokens: [tokenOf('root')] }, red: { tokens: [tokenOf('red')], namespace: 'red' } };
    await rig.start({
      users,
      anonymous: 'root',
      rules: [{ users: ['*'], administer: true, register: ['*'], send: [{ to: '*' }] }],
    });
    const desk = await failing('desk', 'job', { token: tokenOf('red') });
    await desk.send('desk', 'job', {});
    await open();
    await sees('Dead letters0and 1 in other namespaces');
    assert.equal(await page.locator('.alarm').count(), 0);
  });

  it('fits long names on every page, on a desktop and a phone, and gives times their date', async () => {
    await rig.serve({ stamp: `return { onMessage: () => ({ change: { headers: { seen: true } } }) };` }, undefined, {
      pools: [{ id: 'reports', autoStart: false, secret: 's'.repeat(32) }],
    });
    const name = 'subscription-billing-worker-europe';
    const desk = await failing(
      name,
      LONG_EVENT,
      { user: 'billing' },
      `the card was declined: ${'try another. '.repeat(30)}`,
    );
    await open('#trace');
    await button('Start').click();
    await sees('Waiting for a message');
    const { id } = await desk.send(name, LONG_EVENT, { invoice: 7 });
    await desk.send(`${name}-next`, LONG_EVENT, {}, { delivery: 'persistent' });
    await sees('HANDLER_FAILED');
    await page.getByLabel('Message id').fill(id);
    await page.keyboard.press('Enter');
    await sees('dead', card('Where is a message?'));
    await showsAll('trace');
    await go('Find its dead letter');
    await button(id).waitFor();
    for (const [section, text] of [
      ['Overview', 'stamp'],
      ['Services', name],
      ['Mailboxes', LONG_EVENT],
      ['Reflexes', 'stamp'],
      ['Send', 'Test message'],
      ['Servers', 'reports'],
      ['Dead letters', LONG_EVENT],
    ]) {
      await go(section);
      await page.getByRole('heading', { name: section, level: 1 }).waitFor();
      await sees(text);
      await showsAll(section);
    }
    const [{ diedAt }] = await desk.deadLetters();
    assert.equal(await page.locator('time').textContent(), new Date(diedAt).toLocaleString('sv'));
    await button(id).click();
    await sees('"invoice": 7');
    await showsAll('dead-letter');
  });
}
