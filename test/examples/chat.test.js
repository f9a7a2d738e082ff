import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SignJWT } from 'jose';
import { connect } from '../../dist/sdk/index.js';
import { launchChromium } from '../support/playwright.js';
import { range } from '../support/rig.js';
import { useExample } from './support.js';

describe('the chat example', () => {
  const example = useExample('chat');
  const errors = [];
  let app, url, browser, context, ann, bob;

  async function startApp() {
    // Not the port that stands in for the default.
    const PORT = String(example.ports[7600]);
    app = example.start('app.js', { PORT });
    url = (await app.printed(/^Open /)).msg.slice('Open '.length);
    assert.equal(url, `http://127.0.0.1:${PORT}`);
  }
  async function enter(page, label, text) {
    await page.getByLabel(label, { exact: true }).fill(text);
    await page.keyboard.press('Enter');
  }
  async function joinAs(name) {
    const page = await context.newPage();
    await page.goto(url);
    await enter(page, 'Your name', name);
    return page;
  }
  const tokenOf = async (name) => (await fetch(`${url}/login?name=${name}`, { method: 'POST' })).text();
  /** A user with a client in place of the page. */
  async function asUser(name, work) {
    const client = await connect({ servers: `${url}/mq`, token: await tokenOf(name) });
    await work(client).finally(() => client.close());
  }
  const say = (page, text) => enter(page, 'Message', text);
  const box = (page) => page.getByLabel('Message', { exact: true });
  const go = (page, room) => page.getByRole('link', { name: room }).click();
  const line = (page, text) => page.locator('#lines li').filter({ has: page.getByText(text, { exact: true }) });
  const sees = (page, text) => line(page, text).waitFor();
  const texts = (page, list = '#lines') => page.locator(`${list} p:visible`).allTextContents();
  const seesPeople = (page, names) => page.locator('#people', { hasText: new RegExp(`^${names.join('')}$`) }).waitFor();
  async function picture(page, name) {
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `chat-${name}.png`) });
  }

  before(async function () {
    [browser] = await Promise.all([launchChromium(this), startApp()]);
    context = (await browser.newContext()).on('weberror', (report) => errors.push(report.error()));
    ann = await joinAs('ann');
    bob = await joinAs('bob');
    await bob.setViewportSize({ width: 390, height: 700 });
    for (const page of [ann, bob]) await seesPeople(page, ['ann', 'bob']);
  });
  afterEach(() => assert.deepEqual(errors, []));
  after(() => browser?.close());

  it('shows who is typing, and then the line under its sender’s name, as text', async () => {
    await box(ann).fill('<i>hello</i> &amp; welcome');
    await bob.getByText('ann is typing…').waitFor();
    await ann.keyboard.press('Enter');
    for (const page of [ann, bob]) await sees(page, '<i>hello</i> &amp; welcome');
    assert.equal(await bob.locator('#lines bdi').textContent(), 'ann');
    assert.equal(await bob.locator('#typing').textContent(), '');
    await ann.locator('.pending').waitFor({ state: 'detached' });
  });

  it('gives back a refused or long line whole, with the reason, and sends no blank one', async () => {
    for (const [text, reason] of [
      ['see https://example.com', 'No links, please.'],
      ['x'.repeat(501), 'That is 501 characters. The most is 500.'],
    ]) {
      await box(bob).clear();
      await bob.keyboard.insertText(text);
      await bob.keyboard.press('Enter');
      await bob.locator('.failed', { hasText: reason }).waitFor();
      assert.equal(await box(bob).inputValue(), text);
    }
    await picture(bob, 'refused');
    await say(bob, 'Darn it');
    await say(bob, '   ');
    await say(bob, 'sorry');
    await sees(ann, 'sorry');
    assert.deepEqual((await texts(ann)).slice(1), ['**** it', 'sorry']);
    await bob.locator('#unsent li').first().waitFor({ state: 'detached' });
  });

  it('fits a phone, and keeps right-to-left text in its own order', async () => {
    await say(ann, 'שלום עולם!');
    await sees(bob, 'שלום עולם!');
    const [first, last] = await line(bob, 'שלום עולם!')
      .locator('p')
      .evaluate(({ firstChild: text }) =>
        [0, text.length - 1].map((at) => {
          const letter = new Range();
          letter.setStart(text, at);
          letter.setEnd(text, at + 1);
          return letter.getBoundingClientRect().left;
        }),
      );
    assert.ok(last < first, 'the exclamation mark ends the line, on its left');
    assert.ok((await box(bob).boundingBox()).width > 250);
    assert.equal(await bob.evaluate(() => document.documentElement.scrollWidth), 390);
    await Promise.all([picture(ann, 'desktop'), picture(bob, 'phone')]);
  });

  it('runs the reflex as it is saved', async () => {
    const path = join(example.folder, 'reflexes/moderate.ts');
    const earlier = new Set(app.logs);
    writeFileSync(path, readFileSync(path, 'utf8').replace("'*'", "'#'"));
    await app.logged((entry) => !earlier.has(entry) && /reloaded/.test(entry.msg));
    await say(ann, 'darn');
    await sees(bob, '####');
  });

  it('keeps its name and room through a reload, and shows a late joiner the history, page by page', async () => {
    for (const user of range(4))
      await asUser(`early${user}`, (client) =>
        Promise.all(range(15, user * 15).map((n) => client.publish('chat/random', 'say', { text: `old ${n}` }))),
      );
    const all = range(60).map((n) => `old ${n}`);
    await go(bob, 'random');
    await seesPeople(ann, ['ann']);
    await bob.reload();
    await Promise.all([seesPeople(bob, ['bob']), sees(bob, 'old 59')]);
    assert.deepEqual(await texts(bob), all.slice(10));
    assert.equal(await bob.locator('#me').textContent(), 'bob');
    const late = await joinAs('eve');
    await sees(late, '####');
    assert.deepEqual(await texts(late), await texts(ann));
    await late.close();

    const earlier = bob.getByRole('button', { name: 'Load earlier' });
    await earlier.scrollIntoViewIfNeeded();
    const { y } = await line(bob, 'old 10').boundingBox();
    await earlier.evaluate((button) => [button.click(), button.click()]);
    await earlier.waitFor({ state: 'hidden' });
    assert.deepEqual(await texts(bob), all);
    assert.ok(Math.abs((await line(bob, 'old 10').boundingBox()).y - y) < 2);
  });

  it('follows new lines only for a reader who is at the end', async () => {
    const publish = async (text) => {
      await asUser('cat', (client) => client.publish('chat/random', 'say', { text }));
      await sees(bob, text);
    };
    const scroller = bob.locator('#scroller');
    await scroller.evaluate((list) => (list.scrollTop = 100));
    await publish('while reading');
    assert.equal(await scroller.evaluate((list) => list.scrollTop), 100);
    await scroller.evaluate((list) => (list.scrollTop = list.scrollHeight));
    await publish('at the end');
    assert.ok(await scroller.evaluate((list) => list.scrollHeight - list.scrollTop - list.clientHeight < 2));
  });

  it('stays at the end when a phone’s keyboard takes half of the page', async () => {
    await bob.setViewportSize({ width: 390, height: 350 });
    await bob.waitForFunction(() => document.body.clientHeight === 350);
    await asUser('cat', (client) => client.publish('chat/random', 'say', { text: 'above the keyboard' }));
    await sees(bob, 'above the keyboard');
    const below = await bob
      .locator('#scroller')
      .evaluate((list) => list.scrollHeight - list.scrollTop - list.clientHeight);
    await bob.setViewportSize({ width: 390, height: 700 });
    assert.ok(below < 2, `${below} px are out of view`);
  });

  it('shows lines typed in an outage, changes rooms in it, and then sends each line to its room in order', async () => {
    await app.stop();
    const reconnecting = bob.getByRole('status').getByText('Reconnecting…');
    await reconnecting.waitFor();
    assert.ok(await bob.locator('#people').isHidden(), 'who is there is not known');
    await say(bob, 'for random');
    await go(bob, 'lobby');
    await bob.locator('[aria-current]', { hasText: 'lobby' }).waitFor();
    // More than the rate limit's burst.
    const typed = range(23).map((n) => `offline ${n}`);
    await box(bob).evaluate((input, lines) => {
      for (input.value of lines) input.form.requestSubmit();
    }, typed);
    assert.deepEqual([await texts(bob), await texts(bob, '#unsent')], [[], typed]);
    assert.ok(await reconnecting.isVisible());
    await picture(bob, 'outage');

    const before = await texts(ann);
    await startApp();
    for (const page of [ann, bob]) {
      await sees(page, typed.at(-1));
      assert.deepEqual(await texts(page), [...before, ...typed]);
      await seesPeople(page, ['ann', 'bob']);
    }
    await reconnecting.waitFor({ state: 'detached' });
    await go(ann, 'random');
    await sees(ann, 'for random');
  });

  it('logs out, and says why a name is refused', async () => {
    await go(ann, 'lobby');
    await seesPeople(ann, ['ann', 'bob']);
    await Promise.all([bob.waitForEvent('load'), bob.getByRole('button', { name: 'Log out' }).click()]);
    await seesPeople(ann, ['ann']);
    await enter(bob, 'Your name', 'no spaces');
    await bob.getByRole('alert').getByText('A name is 1 to 20').waitFor();
    await bob.locator('#name:focus').waitFor();
    await picture(bob, 'login');
  });

  it('admits nobody without its own token, and holds a client without the page to the same rules', async () => {
    const foreign = new SignJWT({ sub: 'ann' }).setProtectedHeader({ alg: 'HS256' }).setExpirationTime('1m');
    for (const token of [undefined, await foreign.sign(new Uint8Array(32))])
      await assert.rejects(connect({ servers: `${url}/mq`, token }), { code: 'UNAUTHENTICATED' });

    await asUser('dan', async (dan) => {
      await assert.rejects(dan.join('chat/other'), { code: 'FORBIDDEN' });
      await assert.rejects(dan.publish('chat/lobby', 'say', { text: ' ' }), /Say something/);
      await assert.rejects(dan.publish('chat/lobby', 'typing', {}), /typing is transient/);
      await assert.rejects(dan.publish('chat/lobby', 'say', { text: 'x' }, { delivery: 'transient' }), /are stored/);
    });
  });

  it('stops cleanly, and has had every command of its README run', async () => {
    assert.equal((await app.stop()).code, 0);
    assert.deepEqual(example.untried(), []);
  });
});
