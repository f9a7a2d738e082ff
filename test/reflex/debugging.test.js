import assert from 'node:assert/strict';
import { once } from 'node:events';
import { SourceMap } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import WebSocket from 'ws';
import { useReflexRig } from '../support/reflexes.js';
import { Arrivals, refused } from '../support/rig.js';

const TIMEOUT_MS = 500;
const source = (version) => `interface Body { is: string }
function explode(): never {
  throw new Error('outer', { cause: new Error('inner') });
}
export default { setup: () => ({
  async onMessage({ body }: { body: Body }) {
    if (body.is === 'fail') explode();
    if (body.is === 'mark') {
      return { change: { body: ${version} } };
    }
    for (let n = 0; body.is === 'loop' && n < 1000; n++) if (n === 100) debugger;
    if (body.is === 'wait') { await new Promise(setImmediate); debugger; await new Promise((end) => setTimeout(end, 5)); }
    if (body.is === 'hang') await new Promise(() => {});
    while (body.is === 'spin');
  },
}) };`;
const MARKED_LINE = 9;

/** Where a line of `file` is in a script, found as an editor does it: by the script's source map. */
function locationIn({ scriptId, url, sourceMapURL, endLine }, file, line) {
  if (!sourceMapURL?.startsWith('data:')) return undefined;
  const map = new SourceMap(JSON.parse(Buffer.from(sourceMapURL.split(',')[1], 'base64')));
  for (let lineNumber = 0; lineNumber < endLine; lineNumber++) {
    const { originalSource, originalLine } = map.findEntry(lineNumber, Infinity);
    const source = originalLine === line - 1 && new URL(originalSource, url);
    if (source.protocol === 'file:' && fileURLToPath(source) === file) return { scriptId, lineNumber };
  }
  return undefined;
}

describe('debugging a reflex', () => {
  const rig = useReflexRig();

  async function start(nodeArgs) {
    rig.save('reflexes/probe.ts', source(1));
    const server = await rig.serveApart({}, [{ use: 'probe', timeoutMs: TIMEOUT_MS }], { nodeArgs });
    const shop = await rig.receiver('shop', 'pay', { handler: (body) => body });
    return { server, ask: (is) => shop.request('shop', 'pay', { is }), file: rig.scratch.path('reflexes/probe.ts') };
  }

  async function attach(server) {
    const { msg } = await server.logged((entry) => entry.msg.startsWith('Debugger listening on'));
    const socket = new WebSocket(/ws:\S+/.exec(msg)[0]);
    await once(socket, 'open');
    const messages = new Arrivals();
    socket.on('message', (text) => messages.push(JSON.parse(text)));
    const take = (holds) => messages.until((all) => all.find((one) => !one.taken && holds(one)));
    const next = async (holds) => Object.assign(await take(holds), { taken: true });
    let calls = 0;
    const call = (method, params) => {
      const id = ++calls;
      socket.send(JSON.stringify({ id, method, params }));
      return next((message) => message.id === id);
    };
    await call('Debugger.enable');
    return { call, next, paused: () => next(({ method }) => method === 'Debugger.paused'), socket };
  }

  it('logs a failure with its whole stack and its cause, by the lines of the TypeScript', async () => {
    const { server, ask, file } = await start();
    await refused(ask('fail'), 'REFLEX_FAILED');
    const { stack } = await server.logged(({ msg }) => msg === 'a reflex failed');
    const lines = stack.split('\n');
    assert.deepEqual(lines.slice(0, 3), [
      'Error: outer',
      `    at explode (${file}:3:9)`,
      `    at Object.onMessage (${file}:7:29)`,
    ]);
    assert.equal(lines[lines.indexOf('Caused by: Error: inner') + 1], `    at explode (${file}:3:37)`);
  });

  it('stops at breakpoints, also after a reload, and times only what runs', async () => {
    const { server, ask, file } = await start(['--inspect=127.0.0.1:0']);
    const { call, next, paused, socket } = await attach(server);
    try {
      for (const version of [1, 2]) {
        if (version > 1) {
          rig.save('reflexes/probe.ts', source(version));
          await server.logged(({ msg }) => msg === 'reflexes reloaded');
        }
        const { params } = await next(({ params }) => params?.url?.includes('/probe.ts'));
        const { result } = await call('Debugger.setBreakpoint', { location: locationIn(params, file, MARKED_LINE) });
        const answer = ask('mark');
        assert.deepEqual((await paused()).params.hitBreakpoints, [result.breakpointId]);
        await call('Debugger.resume');
        assert.equal(await answer, version);
      }

      for (const is of ['loop', 'wait']) {
        const answer = ask(is);
        await paused();
        await sleep(TIMEOUT_MS + 200);
        await call('Debugger.resume');
        assert.deepEqual(await answer, { is });
      }
      for (const is of ['hang', 'spin']) await refused(ask(is), 'REFLEX_FAILED');
    } finally {
      socket.terminate();
    }
  });
});
