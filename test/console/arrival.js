import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { httpUrl } from '../observe/support.js';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { root, startProcess } from '../support/processes.js';
import { startReverseProxy } from '../support/reverse-proxy.js';
import { needProgram } from '../support/rig.js';
import { card, open, page, rig, sees, showsAll } from './support.js';

const grant = `return { authorize: () => ({ allow: true }) };`;

function certificate(test) {
  const tls = { key: rig.scratch.path('key'), cert: rig.scratch.path('cert') };
  const kind = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test'.split(' ');
  execFileSync(needProgram(test, 'openssl'), [...kind, '-keyout', tls.key, '-out', tls.cert], { stdio: 'ignore' });
  return tls;
}

export function arrival() {
  it('is pointed to by the log and the root path, and leads from an empty server to a first reply', async () => {
    const server = await rig.server();
    const entry = await server.logs.find(({ msg }) => msg === 'listening');
    assert.equal((await fetch(entry.console)).url, httpUrl(server, '/console/'));
    await page.goto(httpUrl(server, '/'));
    const program = await card('Get started').locator('pre').textContent();
    await showsAll('welcome');
    await page.getByRole('link', { name: 'Send it a request' }).click();
    const greeter = startProcess(process.execPath, ['--input-type=module', '-e', `${program} console.log('up');`], {
      cwd: root,
    });
    rig.later(() => greeter.kill());
    await greeter.logged(({ msg }) => msg === 'up');
    await page.getByRole('button', { name: 'Send' }).click();
    await sees('"Hello!"');
  });

  it('asks for a token with the grant, and keeps it nowhere', async () => {
    await rig.start({
      users: usersOf('admin', 'clerk'),
      rules: [{ users: ['clerk'] }, { users: ['admin'], administer: true }],
    });
    await open();
    await page.getByLabel('Token').waitFor();
    assert.equal(await page.getByRole('alert').count(), 0);
    for (const [user, expected] of [
      ['stranger', 'UNAUTHENTICATED'],
      ['clerk', 'FORBIDDEN'],
      ['admin', 'Reflex chain'],
    ]) {
      await page.getByLabel('Token').fill(tokenOf(user));
      await page.keyboard.press('Enter');
      await sees(expected);
      assert.equal(await page.getByRole('alert').count(), user === 'admin' ? 0 : 1);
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
      'Rooms',
      'Jobs',
      'Dead letters',
      'Trace',
      'Send',
    ]);
  });

  it('works over wss, under a path prefix', async function () {
    const server = await rig.serve({ grant }, undefined, {
      tls: certificate(this),
      basePath: '/mq',
      allowAnonymous: true,
    });
    const [socket] = await Promise.all([page.waitForEvent('websocket'), page.goto(httpUrl(server, '/mq/console'))]);
    assert.equal(socket.url(), `${server.url}/mq/`);
    await sees('authorize', card('Reflex chain'));
  });

  it('works behind a proxy that ends TLS, whether that keeps its path or strips it', async function () {
    const { key, cert } = certificate(this);
    const tls = { key: readFileSync(key), cert: readFileSync(cert) };
    const server = await rig.serve({ grant }, undefined, {
      basePath: '/mq',
      trustProxy: ['127.0.0.1'],
      allowAnonymous: true,
    });
    for (const strips of [true, false]) {
      const proxy = await startReverseProxy(rig, server, { strips, tls });
      await page.goto(httpUrl(proxy, ''));
      assert.equal(page.url(), httpUrl(proxy, '/console/'));
      await sees('authorize', card('Reflex chain'));
      await sees(`servers: '${proxy.url}/'`);
    }
  });

  it('works under a path that only a plain proxy knows, and says what that needs', async () => {
    const settings = { trustProxy: ['127.0.0.1'], allowAnonymous: true };
    const server = await rig.serve({ grant }, undefined, settings);
    const proxy = await startReverseProxy(rig, server);
    await page.goto(httpUrl(proxy, '/'));
    assert.equal(page.url(), httpUrl(proxy, '/console/'));
    const { origin } = new URL(page.url());
    await sees(`"origins" in server.json may need ${origin}`);
    const { port } = server;
    await server.close();
    await rig.server({ ...settings, config: rig.scratch.path('config'), port, origins: [origin] });
    await page.getByRole('button', { name: 'Connect' }).click();
    await sees('authorize', card('Reflex chain'));
    assert.equal(await page.getByRole('alert').count(), 0);
  });
}
