import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startProcess, temporaryFolder } from '../support/processes.js';
import { gate, needProgram, useRig } from '../support/rig.js';
import { useExample } from './support.js';

describe('the Python example', () => {
  before(function () {
    // The package is a library and no program, so this always skips aloud, or fails in CI.
    if (spawnSync('/usr/bin/python3', ['-c', 'import websockets']).status !== 0)
      needProgram(this, 'python3-websockets');
  });
  const example = useExample('python');

  it('answers Python and Node, refuses a bad body, and outlives its server', async () => {
    const server = await example.serve('serve');
    const service = example.start('words.py');
    await service.printed(/ready/);

    for (const caller of ['ask.py "the', 'ask.js'])
      assert.deepEqual(JSON.parse(await example.run(caller)), { words: 4 });
    assert.match(await example.run('ask.py ""', 1), /^INVALID_BODY: /);

    await server.kill();
    await example.serve('serve');
    await service.printed(/^reconnected$/);
    assert.equal(await example.run('dictate'), 'one\nword\nat\na\ntime\n"done"');
    assert.deepEqual(example.untried(), []);

    const impatient = example.start('dictate');
    await impatient.printed(/^one$/);
    impatient.child.kill('SIGINT');
    await service.printed(/^RuntimeError: cancelled$/);
  });

  describe('its client', () => {
    const rig = useRig();
    const SERVICE = `
import os, sys, time
from mq import Client

def block(path, message):
    message.progress("begun")
    while not os.path.exists(path):
        time.sleep(0.01)
    print("ran", flush=True)
    return message.attempt

def wait(_, message):
    message.progress("begun")
    message.cancelled.wait()
    print("cancelled", flush=True)

service = {"name": "py", "key": "one", "events": {"block": {}, "wait": {}}}
with Client(sys.argv[1], {"block": block, "wait": wait}, service=service) as client:
    print("ready", flush=True)
    client.serve_forever()
`;
    async function startService({ url }) {
      const service = startProcess('/usr/bin/python3', ['-c', SERVICE, url], { cwd: example.folder });
      rig.later(service.kill);
      const printed = (text) => service.logged(({ msg }) => msg.includes(text));
      await printed('ready');
      return { ...service, printed, lines: () => service.logs.map(({ msg }) => msg) };
    }

    /** Resolves once the handler runs. It blocks until `finish`. */
    async function begin(event, options) {
      const [caller, begun, path] = [await rig.connect(), gate(), join(temporaryFolder(), 'finish')];
      const reply = caller.request('py', event, path, { onProgress: begun.resolve, ...options });
      assert.equal(await Promise.race([begun, reply]), 'begun');
      return { reply, finish: () => writeFileSync(path, '') };
    }

    it('answers pings while a handler blocks', async () => {
      const heartbeatMs = 300;
      const service = await startService(await rig.server({ heartbeatMs }));
      const { reply, finish } = await begin('block');
      await sleep(5 * heartbeatMs);
      finish();
      assert.equal(await reply, 1);
      await service.printed('ran');
      assert.deepEqual(service.lines(), ['ready', 'ran']);
    });

    for (const when of ['during', 'after']) {
      it(`runs a handler once, and delivers its reply, if it ends ${when} a break in the link`, async () => {
        const proxy = await rig.proxy(await rig.server({ limits: { requestGraceMs: 20_000 } }));
        const service = await startService(proxy);
        const { reply, finish } = await begin('block');
        proxy.refuse();
        proxy.cut();
        await service.printed('reconnecting');
        if (when === 'during') finish();
        if (when === 'during') await service.printed('ran');
        proxy.heal();
        await service.printed('reconnected');
        finish();
        assert.equal(await reply, 1);
        await service.printed('ran');
        assert.equal(service.lines().filter((line) => line === 'ran').length, 1);
      });
    }

    it('tells a handler that its sender has given up', async () => {
      const service = await startService(await rig.server());
      const controller = new AbortController();
      const { reply } = await begin('wait', { signal: controller.signal });
      controller.abort();
      await assert.rejects(reply);
      await service.printed('cancelled');
    });

    it('ends when another process takes its key', async () => {
      const first = await startService(await rig.server());
      await startService(rig.main);
      assert.equal((await first.exited).code, 1);
      assert.match(first.lines().at(-1), /REPLACED/);
    });
  });
});
