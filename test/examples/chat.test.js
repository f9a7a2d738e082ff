import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SignJWT } from 'jose';
import { chromium } from 'playwright-core';
import { connect } from '../../dist/sdk/index.js';
import { needProgram } from '../support/rig.js';
import { useExample } from './support.js';

const FLAGS = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server', '--disable-gpu'];

describe('the chat example', () => {
  const example = useExample('chat');
  const errors = [];
  let app, url, browser, context, ann, bob;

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
  const say = (page, text) => enter(page, 'Message', text);
  const sees = (page, text) => page.getByText(text, { exact: true }).waitFor();
  const seesPeople = (page, names) => page.locator('#people', { hasText: new RegExp(`^${names.join('')}$`) }).waitFor();

  before(async function () {
    const executablePath = needProgram(this, 'chromium', 'chromium-browser', 'google-chrome');
    app = example.start('app.js');
    browser = await chromium.launch({ executablePath, args: FLAGS });
    context = (await browser.newContext()).on('weberror', (report) => errors.push(report.error()));
    url = (await app.printed(/^Open /)).msg.slice('Open '.length);
    ann = await joinAs('ann');
    bob = await joinAs('bob');
    for (const page of [ann, bob]) await seesPeople(page, ['ann', 'bob']);
  });
  afterEach(() => assert.deepEqual(errors, []));
  after(() => browser?.close());

  it('shows a line to the room under its sender’s name, as text', async () => {
    await say(ann, '<i>hello</i> &amp; welcome');
    for (const page of [ann, bob]) await sees(page, 'ann <i>hello</i> &amp; welcome');
    assert.equal(await bob.locator('#lines i').count(), 0);
  });

  it('masks words and refuses links', async () => {
    await say(bob, 'see https://example.com');
    await bob.getByRole('status').getByText('No links, please.').waitFor();
    await say(bob, 'Darn it');
    await sees(ann, 'bob **** it');
    assert.equal(await ann.getByText('example.com').count(), 0);
  });

  it('runs the reflex as it is saved', async () => {
    const path = join(example.folder, 'reflexes/moderate.ts');
    const earlier = new Set(app.logs);
    writeFileSync(path, readFileSync(path, 'utf8').replace("'*'", "'#'"));
    await app.logged((entry) => !earlier.has(entry) && /reloaded/.test(entry.msg));
    await say(ann, 'darn');
    await sees(bob, 'ann ####');
  });

  it('keeps rooms apart, and shows who comes and goes', async () => {
    await bob.getByLabel('Room', { exact: true }).selectOption('random');
    await Promise.all([seesPeople(ann, ['ann']), seesPeople(bob, ['bob'])]);
    await say(ann, 'alone');
    await sees(ann, 'ann alone');

    await bob.getByLabel('Room', { exact: true }).selectOption('lobby');
    await seesPeople(ann, ['ann', 'bob']);
    await say(ann, 'together');
    await sees(bob, 'ann together');
    assert.deepEqual(await bob.locator('#lines li').allTextContents(), ['ann together']);

    await bob.close();
    await seesPeople(ann, ['ann']);
  });

  it('says why a name is refused', async () => {
    await (await joinAs('no spaces')).getByRole('status').getByText('A name is 1 to 20').waitFor();
  });

  it('admits nobody without its own token, and nobody under another’s name', async () => {
    const servers = `${url}/mq`;
    const foreign = new SignJWT({ sub: 'ann' }).setProtectedHeader({ alg: 'HS256' }).setExpirationTime('1m');
    for (const token of [undefined, await foreign.sign(new Uint8Array(32))])
      await assert.rejects(connect({ servers, token }), { code: 'UNAUTHENTICATED' });

    const token = await (await fetch(`${url}/login?name=cat`, { method: 'POST' })).text();
    await assert.rejects(connect({ servers, token, name: 'chat/dan' }), { code: 'FORBIDDEN' });
  });

  it('stops cleanly, and has had every command of its README run', async () => {
    assert.equal((await app.stop()).code, 0);
    assert.deepEqual(example.untried(), []);
  });
});
