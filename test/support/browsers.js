// Stock browsers, driven through their own protocols. Playwright cannot drive a stock Firefox, shows every tab as
// visible, and turns the back/forward cache off.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { WebSocket } from 'ws';
import { startProcess, temporaryFolder } from './processes.js';
import { eventually, needProgram } from './rig.js';

/** Chromium is told that this name is the test's own site on loopback. No other name exists in either browser. */
export const SITE = 'app.test';

const CHROMIUM_FLAGS = [
  `--host-resolver-rules=MAP ${SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
  ...'--headless --no-proxy-server --disable-gpu --disable-quic --no-first-run --remote-debugging-port=0'.split(' '),
  ...'--disable-background-networking --disable-component-update --disable-sync'.split(' '),
  ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
];
const FIREFOX_PREFERENCES = {
  'network.dns.disabled': true,
  'network.proxy.type': 0,
  'network.trr.mode': 5,
  'network.captive-portal-service.enabled': false,
  'network.connectivity-service.enabled': false,
};

/** Starts a browser, and resolves to how to call it. Both protocols frame their calls alike. */
async function start(program, args, { home, path = '' }) {
  const browser = startProcess(program, args, { env: { HOME: home } });
  const { msg } = await browser.logged(({ msg }) => / listening on ws:/.test(msg), { timeoutMs: 60_000 });
  const socket = new WebSocket(/ws:\S+/.exec(msg)[0] + path).on('error', () => {});
  await once(socket, 'open');
  socket.on('message', (data) => socket.emit(`answer ${JSON.parse(data).id}`, JSON.parse(data)));
  let lastId = 0;
  async function call(method, params = {}, sessionId) {
    socket.send(JSON.stringify({ id: ++lastId, method, params, sessionId }));
    const [{ result, error, message }] = await once(socket, `answer ${lastId}`);
    if (error) throw new Error(`${method}: ${message ?? error.message}`);
    return result;
  }
  return { call, close: () => browser.stop() };
}

/** A tab whose page sets `window.ready`. `run` gives the value of an expression, which passes as JSON. */
function tabOf(run, others) {
  async function evaluate(action, argument) {
    const call = `(${action})(${JSON.stringify(argument)})`;
    return JSON.parse(await run(`(async () => JSON.stringify({ value: await ${call} }))()`)).value;
  }
  /** Runs `leave` in the page, and waits until another page is ready. */
  async function navigate(leave, argument) {
    await run(`(window.ready = false, setTimeout(${leave}, 0, ${JSON.stringify(argument)}))`);
    await eventually(() => evaluate(() => window.ready).catch(() => false));
  }
  return { evaluate, navigate, reload: () => navigate(() => location.reload()), ...others };
}

/** Each resolves to `{ newContext, close }`. A context has its own storage, and gives `{ newTab, close }`. */
export const browsers = {
  async Chromium(suite) {
    const program = needProgram(suite, 'chromium', 'chromium-browser', 'google-chrome');
    const home = temporaryFolder();
    const { call, close } = await start(program, [...CHROMIUM_FLAGS, `--user-data-dir=${home}`], { home });
    async function newTab(context, url) {
      const { targetId } = await call('Target.createTarget', { ...context, url });
      const { sessionId } = await call('Target.attachToTarget', { targetId, flatten: true });
      const run = async (expression) => {
        const { result, exceptionDetails } = await call(
          'Runtime.evaluate',
          { expression, awaitPromise: true },
          sessionId,
        );
        if (exceptionDetails) throw new Error(result.description);
        return result.value;
      };
      return tabOf(run, {
        close: () => call('Target.closeTarget', { targetId }),
        clearStorage: () => call('Storage.clearDataForOrigin', { origin: url, storageTypes: 'indexeddb' }, sessionId),
      });
    }
    async function newContext() {
      const context = await call('Target.createBrowserContext');
      return { newTab: (url) => newTab(context, url), close: () => call('Target.disposeBrowserContext', context) };
    }
    return { newContext, close };
  },

  async Firefox(suite) {
    const program = needProgram(suite, 'firefox-esr', 'firefox');
    const home = temporaryFolder();
    const lines = Object.entries(FIREFOX_PREFERENCES).map(([name, value]) => `user_pref("${name}", ${value});\n`);
    writeFileSync(join(home, 'user.js'), lines.join(''));
    const args = ['--headless', '--no-remote', '--profile', home, '--remote-debugging-port=0'];
    const { call, close } = await start(program, args, { home, path: '/session' });
    await call('session.new', { capabilities: {} });
    async function newTab({ userContext }, url) {
      const { context } = await call('browsingContext.create', { type: 'tab', userContext });
      await call('browsingContext.navigate', { context, url, wait: 'complete' });
      const run = async (expression) => {
        const target = { context };
        const { result, exceptionDetails } = await call('script.evaluate', { expression, target, awaitPromise: true });
        if (exceptionDetails) throw new Error(exceptionDetails.text);
        return result.value;
      };
      return tabOf(run, { close: () => call('browsingContext.close', { context }) });
    }
    async function newContext() {
      const context = await call('browser.createUserContext');
      return { newTab: (url) => newTab(context, url), close: () => call('browser.removeUserContext', context) };
    }
    return { newContext, close };
  },
};
