import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { httpUrl } from '../observe/support.js';
import { times, tokenOf, usePolicyRig, usersOf } from '../shipped/policy-rig.js';
import { temporaryFolder } from '../support/processes.js';
import { needProgram } from '../support/rig.js';

const FLAGS = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server', '--disable-gpu'];
const MARKUP = '<img src=x><b id=injected>';

describe('the console', () => {
  const rig = usePolicyRig('access');
  let browser, page, errors;

  before(async function () {
    const executablePath = needProgram(this, 'chromium', 'chromium-browser', 'google-chrome');
    browser = await chromium.launch({ executablePath, args: FLAGS });
  });
  after(() => browser?.close());
  beforeEach(async () => {
    errors = [];
    page = await browser.newPage({ ignoreHTTPSErrors: true });
    page.on('pageerror', (error) => errors.push(error));
    page.on('console', (line) => /Content Security|Trusted/.test(line.text()) && errors.push(line.text()));
  });
  afterEach(async () => {
    const injected = await page.locator('#injected').count();
    await page.close();
    assert.deepEqual([errors, injected], [[], 0]);
  });

  const open = (hash = '') => page.goto(httpUrl(rig.main, `/console${hash}`));
  const go = (name) => page.getByRole('link', { name }).press('Enter');
  const card = (name) => page.getByRole('region', { name });
  const sees = (text, within = page) => within.getByText(text).first().waitFor();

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
    await page.locator('summary').press('Enter');
    await sees(`schema ${MARKUP}`);
    await go('Dead letters');
    await sees(`failed: ${MARKUP}`);
    await page.locator('summary').press('Enter');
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

  it('draws a page of many services, and searches the rest on the server', async () => {
    const server = await rig.server();
    await Promise.all(times(150, (index) => server.connect({ name: `till-${index}` })));
    await open('#services');
    await sees('Showing 100 of 150');
    await page.getByRole('searchbox').fill('till-99');
    await sees('till-99');
    assert.equal(await page.locator('tbody tr').count(), 1);
  });

  it('asks for a token with the grant, and keeps it nowhere', async () => {
    await rig.start({
      users: usersOf('admin', 'clerk'),
      rules: [{ users: ['clerk'] }, { users: ['admin'], administer: true }],
    });
    await open();
    for (const [user, expected] of [
      ['stranger', 'UNAUTHENTICATED'],
      ['clerk', 'FORBIDDEN'],
      ['admin', 'Reflex chain'],
    ]) {
      await page.getByLabel('Token').fill(tokenOf(user));
      await page.keyboard.press('Enter');
      await sees(expected);
      await page.locator('[aria-disabled=true]').waitFor({ state: 'detached' });
    }
    const kept = await page.evaluate(async () => [
      location.search + location.hash,
      localStorage.length,
      sessionStorage.length,
      document.cookie,
      await indexedDB.databases(),
    ]);
    assert.deepEqual(kept, ['', 0, 0, '', []]);
    await page.getByRole('button', { name: 'Disconnect' }).click();
    await page.getByLabel('Token').waitFor();
  });

  it("shows a namespace's administrator only the pages that are theirs", async () => {
    const users = { red: { tokens: [tokenOf('red')], namespace: 'red' } };
    await rig.start({ users, anonymous: 'red', rules: [{ users: ['red'], administer: true }] });
    await open();
    await sees('No service is registered.');
    assert.deepEqual(await page.locator('nav a').allTextContents(), [
      'Services',
      'Mailboxes',
      'Dead letters',
      'Trace',
      'Send',
    ]);
  });

  it('works over wss, under a path prefix', async function () {
    const tls = { key: rig.scratch.path('key'), cert: rig.scratch.path('cert') };
    const kind = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test'.split(' ');
    execFileSync(needProgram(this, 'openssl'), [...kind, '-keyout', tls.key, '-out', tls.cert], { stdio: 'ignore' });
    const grant = `return { authorize: () => ({ allow: true }) };`;
    const server = await rig.serve({ grant }, undefined, { tls, basePath: '/mq', allowAnonymous: true });
    const [socket] = await Promise.all([page.waitForEvent('websocket'), page.goto(httpUrl(server, '/mq/console'))]);
    assert.equal(socket.url(), `${server.url}/mq/`);
    await sees('authorize', card('Reflex chain'));
  });
});
