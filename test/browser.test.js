import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { chromium } from 'playwright-core';
import { startMeter } from './support/meter.js';
import { root } from './support/processes.js';
import { needProgram, useRig } from './support/rig.js';

const bundle = () => readFileSync(join(root, 'dist/browser/reflexmq.js'));
const POLICY = "default-src 'none'; script-src 'self'; connect-src ws://127.0.0.1:*";
/** Chromium is told that this name is the test's own site on loopback, and that no other name exists. */
const SITE = 'app.test';
const FLAGS = [
  `--host-resolver-rules=MAP ${SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
  '--no-proxy-server',
  '--disable-gpu',
  '--disable-quic',
];

const APP = `
  import * as reflexmq from '/reflexmq.js';
  Object.assign(window, reflexmq, { violations: [] });
  addEventListener('securitypolicyviolation', (event) => violations.push(event.violatedDirective));
  window.failureOf = (promise) => promise.then(() => ({}), ({ code, message }) => ({ code, message }));
  window.nextState = (is) => new Promise((resolve) => service.on('state', (state) => state.is === is && resolve()));
`;

function serveSite({ url }, response) {
  const script = { '/reflexmq.js': bundle(), '/app.js': APP }[url];
  response.writeHead(200, {
    'content-type': script ? 'text/javascript' : 'text/html',
    'content-security-policy': POLICY,
  });
  response.end(script ?? '<!doctype html><script type="module" src="/app.js"></script>');
}

describe('the browser bundle', () => {
  it('is at most 36 kB gzipped', () => {
    const { length } = gzipSync(bundle());
    assert.ok(length <= 36_000, `it is ${length} bytes`);
  });
});

describe('a page in Chromium', () => {
  const rig = useRig();
  let site, browser, context, errors;

  before(async function () {
    const executablePath = needProgram(this, 'chromium', 'chromium-browser', 'google-chrome');
    browser = await chromium.launch({ executablePath, args: FLAGS });
    await once((site = createServer(serveSite)).listen(0, '127.0.0.1'), 'listening');
  });
  after(async () => {
    await browser?.close();
    site?.close();
  });
  beforeEach(async () => {
    errors = [];
    context = (await browser.newContext()).on('weberror', (report) => errors.push(report.error()));
  });
  afterEach(async () => {
    const violations = await Promise.all(context.pages().map((page) => page.evaluate(() => window.violations)));
    await context.close();
    assert.deepEqual([...errors, ...violations.flat()], []);
  });

  const originAt = (host) => `http://${host}:${site.address().port}`;

  async function openPage(host = '127.0.0.1') {
    const page = await context.newPage();
    await page.goto(originAt(host));
    return page;
  }

  const joinAsEcho = (page, servers) =>
    page.evaluate(async (servers) => {
      window.service = await connect({ servers, name: 'page', events: { say: { handler: (body) => body } } });
      window.states = [];
      service.on('state', ({ is }) => states.push(is));
    }, servers);

  it('exchanges sends, requests and bytes with Node, without unsafe-eval', async () => {
    const node = await rig.receiver('node', 'say', { handler: (body) => body });
    const page = await openPage();
    await joinAsEcho(page, rig.main.url);
    const body = { text: '\ufeffé😀', lone: '\ud800', bytes: new Uint8Array(100_000).fill(7), list: [1.5, null] };
    assert.deepEqual(await node.request('page', 'say', body), body);
    // Often enough that Node would compile a decoder for the shape.
    await Promise.all(
      Array.from({ length: 600 }, (_, count) => node.send('page', 'say', { count }, { until: 'processed' })),
    );
    const answer = await page.evaluate(async () => {
      await service.send('node', 'say', { from: 'page' });
      const { bytes } = await service.request('node', 'say', { bytes: Uint8Array.of(1, 2) });
      return [bytes instanceof Uint8Array, ...bytes];
    });
    assert.deepEqual(answer, [true, 1, 2]);
    assert.deepEqual(
      node.got.all.map(({ body }) => body),
      [{ from: 'page' }, { bytes: Uint8Array.of(1, 2) }],
    );
  });

  it('compresses in both directions when the server asks', async () => {
    await rig.server({ reflexes: [{ use: 'compress' }] });
    const meter = await startMeter(rig);
    await joinAsEcho(await openPage(), meter.url);
    const text = 'All work and no play. '.repeat(50_000);
    assert.equal(await (await rig.connect()).request('page', 'say', text), text);
    for (const bytes of [meter.toServer, meter.toClient]) assert.ok(bytes < text.length / 10, `${bytes} bytes passed`);
  });

  it('reconnects, and mail in both directions waits for that', async () => {
    const node = await rig.receiver('node', 'say');
    const proxy = await rig.proxy();
    const page = await openPage();
    await joinAsEcho(page, proxy.url);
    await page.evaluate(() => void nextState('connecting').then(() => service.send('node', 'say', 'to node')));
    proxy.refuse();
    proxy.cut();
    const processed = node.send('page', 'say', 'to page', { until: 'processed' });
    await page.evaluate(() => service.state.is === 'connecting' || nextState('connecting'));
    proxy.heal();
    await processed;
    assert.equal((await node.got.next()).body, 'to node');
    assert.deepEqual(await page.evaluate(() => states), ['connecting', 'open']);
  });

  it('is refused from an origin that is not listed, and taken from one that is', async () => {
    const page = await openPage(SITE);
    const attempt = (servers) => failureOf(connect({ servers, connectTimeoutMs: 3000 }));
    const { code, message } = await page.evaluate(attempt, (await rig.server()).url);
    assert.equal(code, 'DISCONNECTED');
    assert.match(message, /origin/);
    await joinAsEcho(page, (await rig.server({ origins: [originAt(SITE)] })).url);
  });

  it('stays connected while its timers are throttled to one a minute', async () => {
    await rig.server({ heartbeatMs: 500 });
    const page = await openPage();
    await page.evaluate(() => {
      for (const name of ['setTimeout', 'setInterval']) {
        const start = window[name];
        window[name] = (task, ms = 0, ...rest) => start(task, Math.max(ms, 60_000), ...rest);
      }
    });
    await joinAsEcho(page, rig.main.url);
    const node = await rig.connect();
    await node.send('page', 'say', 'after eight idle heartbeats', { delayMs: 4000, until: 'processed' });
    assert.equal(await node.request('page', 'say', 1), 1);
    assert.deepEqual(await page.evaluate(() => states), []);
  });

  describe('with an IndexedDB outbox', () => {
    const joinDurably = (page, servers) =>
      page.evaluate((servers) => {
        const connecting = connect({ servers, key: 'till', outbox: { indexedDB: 'till' } });
        return failureOf(connecting.then((service) => (window.service = service)));
      }, servers);
    const sendBeforeReload = (page, bodies) =>
      page.evaluate((bodies) => {
        for (const body of bodies) void failureOf(service.send('node', 'say', body));
        return service.saved();
      }, bodies);

    it('sends after a reload what was unconfirmed, once and in order', async () => {
      const node = await rig.receiver('node', 'say');
      const proxy = await rig.proxy();
      const page = await openPage();
      assert.deepEqual(await joinDurably(page, proxy.url), {});
      proxy.halfOpen('toClient');
      await sendBeforeReload(page, ['arrived, unconfirmed']);
      await node.got.next();
      proxy.halfOpen();
      await sendBeforeReload(page, ['lost', 'lost too']);
      await page.reload();
      proxy.heal();
      assert.deepEqual(await joinDurably(page, proxy.url), {});
      await page.evaluate(() => service.send('node', 'say', 'new', { until: 'processed' }));
      assert.deepEqual(
        node.got.all.map(({ body }) => body),
        ['arrived, unconfirmed', 'lost', 'lost too', 'new'],
      );
    });

    it('has it to itself until its tab closes', async () => {
      await rig.receiver('node', 'say');
      const [first, second] = [await openPage(), await openPage()];
      await joinDurably(first, rig.main.url);
      await sendBeforeReload(first, ['one']);
      const { code, message } = await joinDurably(second, rig.main.url);
      assert.equal(code, 'OUTBOX_FAILED');
      assert.match(message, /in use by another tab/);
      await first.evaluate(() => service.send('node', 'say', 'two'));
      await first.close();
      assert.deepEqual(await joinDurably(second, rig.main.url), {});
      await second.evaluate(() => service.close().then(() => purgeOutbox({ indexedDB: 'till' })));
      assert.deepEqual(await second.evaluate(() => indexedDB.databases()), []);
    });
  });
});
