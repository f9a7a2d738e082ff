import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { buildSync } from 'esbuild';
import { browsers, SITE } from './support/browsers.js';
import { blocksIn } from './docs/manual.js';
import { startMeter } from './support/meter.js';
import { root } from './support/processes.js';
import { bodies, eventually, useRig } from './support/rig.js';

const bundle = () => readFileSync(join(root, 'dist/browser/reflexmq.js'));
const POLICY = "default-src 'none'; img-src data:; script-src 'self'; connect-src ws://127.0.0.1:*";

const APP = `
  import * as reflexmq from '/reflexmq.js';
  Object.assign(window, reflexmq, { problems: [], ready: true });
  addEventListener('pageshow', ({ persisted }) => Object.assign(window, { ready: true, persisted }));
  addEventListener('error', ({ message }) => problems.push(message));
  addEventListener('unhandledrejection', ({ reason }) => problems.push(String(reason)));
  addEventListener('securitypolicyviolation', (event) => problems.push(event.violatedDirective));
  window.failureOf = (promise) => promise.then(() => ({}), ({ code, message }) => ({ code, message }));
  window.nextState = (is) => new Promise((resolve) => service.on('state', (state) => state.is === is && resolve()));
`;

/** The manual's component, under StrictMode. `mount(props)` shows it, and returns how to take it away. */
function reactApp() {
  const { code } = blocksIn('js').find(({ code }) => code.includes('useEffect'));
  const contents = `${code}
    import { createElement, StrictMode } from 'react';
    import { createRoot } from 'react-dom/client';
    const Notes = ({ servers }) => useNotes(servers, 'ada').join();
    window.mount = (props) => {
      const root = createRoot(document.body);
      root.render(createElement(StrictMode, null, createElement(Notes, props)));
      return () => root.unmount();
    };`;
  return buildSync({ stdin: { contents, resolveDir: root }, bundle: true, write: false }).outputFiles[0].text;
}

function serveSite({ url }, response) {
  const script = { '/reflexmq.js': bundle, '/app.js': () => APP, '/react.js': reactApp }[url]?.();
  response.writeHead(200, {
    'content-type': script ? 'text/javascript' : 'text/html',
    'content-security-policy': POLICY,
  });
  response.end(script ?? '<!doctype html><link rel="icon" href="data:,"><script type="module" src="/app.js"></script>');
}

describe('the browser bundle', () => {
  it('is at most 36 kB gzipped', () => {
    const { length } = gzipSync(bundle());
    assert.ok(length <= 36_000, `it is ${length} bytes`);
  });
});

const joinAsEcho = (page, servers) =>
  page.evaluate(async (servers) => {
    window.service = await connect({ servers, name: 'page', events: { say: { handler: (body) => body } } });
    window.states = [];
    service.on('state', ({ is }) => states.push(is));
  }, servers);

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

for (const [name, launch] of Object.entries(browsers)) {
  describe(`a page in ${name}`, () => {
    const rig = useRig();
    let site, browser, context, pages;

    before(async function () {
      browser = await launch(this);
      await once((site = createServer(serveSite)).listen(0, '127.0.0.1'), 'listening');
    });
    after(async () => {
      await browser?.close();
      site?.close();
    });
    beforeEach(async () => {
      pages = [];
      context = await browser.newContext();
    });
    afterEach(async () => {
      const problems = await Promise.all(pages.map((page) => page.evaluate(() => window.problems)));
      await context.close();
      assert.deepEqual(problems.flat(), []);
    });

    const originAt = (host) => `http://${host}:${site.address().port}`;

    async function openPage(host = '127.0.0.1') {
      const page = await context.newTab(originAt(host));
      await eventually(() => page.evaluate(() => window.ready).catch(() => false));
      pages.push(page);
      return page;
    }

    async function openHiddenPage() {
      const page = await openPage();
      await context.newTab('about:blank');
      await eventually(() => page.evaluate(() => document.hidden));
      return page;
    }

    const closePage = (page) => pages.splice(pages.indexOf(page), 1)[0].close();

    describe('in a visible tab', () => itExchangesMail(rig, openPage));
    describe('in a hidden tab', () => itExchangesMail(rig, openHiddenPage));
    describe('with an IndexedDB outbox', () => itKeepsSends(rig, openPage, closePage));

    it('has its key again after Back, and gets the mail that waited', async () => {
      const { url } = await rig.server();
      const page = await openPage();
      const join = () =>
        page.evaluate(async (servers) => {
          window.got = [];
          window.service = await connect({
            servers,
            name: 'page',
            key: 'ada',
            events: { say: { handler: (body) => got.push(body) } },
          });
        }, url);
      await join();
      await page.navigate(() => location.assign('/next'));
      await join();
      await page.navigate(() => history.back());
      // Firefox keeps no page that has a socket open, and loads it anew.
      if (name === 'Chromium') assert.ok(await page.evaluate(() => persisted));
      else if (!(await page.evaluate(() => persisted))) await join();
      await (await rig.connect()).send('page', 'say', 'welcome back', { until: 'processed' });
      assert.deepEqual(await page.evaluate(() => [service.state.is, got]), ['open', ['welcome back']]);
    });

    // The rest does not depend on the browser.
    if (name !== 'Chromium') return;

    it('is in no room while it is left, and after Back gets what it missed, once', async () => {
      const node = await rig.connect();
      const page = await openPage();
      await page.evaluate(async (servers) => {
        window.got = [];
        window.service = await connect({ servers });
        await service.join('lobby', { events: { say: (body) => got.push(body) }, onGap: () => got.push('gap') });
      }, rig.main.url);
      const say = (body) => node.publish('lobby', 'say', body);
      const shown = (last) => eventually(() => page.evaluate((last) => got.includes(last) && got, last));
      await say('before');
      await shown('before');
      await page.navigate(() => location.assign('/next'));
      await eventually(async () => (await node.members('lobby')).length === 0);
      await say('meanwhile');
      await page.navigate(() => history.back());
      await say('after');
      assert.deepEqual(await shown('after'), ['before', 'meanwhile', 'after']);
      assert.equal((await node.members('lobby')).length, 1);
    });

    it("shows the mail that waited in the manual's React component, and takes none once that is gone", async () => {
      const node = await rig.connect();
      const note = (body) => node.send('web/ada', 'note', body, { delivery: 'persistent' });
      const page = await openPage();
      await page.evaluate(() => import('/react.js').then(() => {}));
      for (const body of ['first', 'second']) {
        await note(body);
        await page.evaluate((servers) => void (window.unmount = mount({ servers })), rig.main.url);
        assert.equal(await eventually(() => page.evaluate(() => document.body.textContent)), body);
        await page.evaluate(() => unmount());
      }
    });

    it('gets a frame that takes many heartbeats to come, after one drop', async () => {
      await rig.server({ heartbeatMs: 300 });
      const meter = await startMeter(rig, { bytesPerSecond: 50_000 });
      await joinAsEcho(await openPage(), meter.url);
      await (await rig.connect()).send('page', 'say', new Uint8Array(75_000), { until: 'processed' });
      assert.equal(meter.links, 2);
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
  });
}

function itExchangesMail(rig, openPage) {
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
}

function itKeepsSends(rig, openPage, closePage) {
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
    await closePage(first);
    assert.deepEqual(await joinDurably(second, rig.main.url), {});
    await second.evaluate(() => service.close().then(() => purgeOutbox({ indexedDB: 'till' })));
    assert.deepEqual(await second.evaluate(() => indexedDB.databases()), []);
  });

  it('opens it again when the browser has closed it, and saves what was lost', async () => {
    const node = await rig.receiver('node', 'say');
    const proxy = await rig.proxy();
    const page = await openPage();
    await joinDurably(page, proxy.url);
    proxy.halfOpen();
    await sendBeforeReload(page, ['before']);
    if (page.clearStorage) await page.clearStorage();
    else await page.evaluate(() => new Promise((resolve) => (indexedDB.deleteDatabase('till').onsuccess = resolve)));
    await sendBeforeReload(page, ['after']);
    await page.reload();
    proxy.heal();
    assert.deepEqual(await joinDurably(page, proxy.url), {});
    assert.deepEqual(bodies(await node.got.take(2)), ['before', 'after']);
  });
}
