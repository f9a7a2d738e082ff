import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { tryReflex } from 'reflexmq/testing';
import { enter } from '../rooms/support.js';
import { cli, root, startProcess } from '../support/processes.js';
import { reflexOf, useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

const read = (file) => readFileSync(join(root, file), 'utf8');
const untypedFilter = `import { defineReflex } from 'reflexmq/reflex';
export default defineReflex({
  options: { type: 'object', properties: { word: { type: 'string', default: 'spam' } } },
  setup: ({ options, log, state }) => ({
    onMessage(message) {
      if (message.body.text.includes(options.word)) return { reject: 'No spam, please' };
    },
  }),
});`;

describe("a reflex writer's tools", () => {
  const rig = useReflexRig();
  const { path, write } = rig.scratch;

  async function node(...args) {
    const { exited, logs } = startProcess(process.execPath, args, { cwd: path() });
    return { code: (await exited).code, output: logs.map(({ msg }) => msg).join('\n') };
  }

  async function succeeds(...args) {
    const { code, output } = await node(...args);
    assert.equal(code, 0, output);
    return output;
  }

  function install() {
    mkdirSync(path('node_modules'));
    symlinkSync(root, path('node_modules/reflexmq'));
    symlinkSync(join(root, 'node_modules/@types'), path('node_modules/@types'));
    write({ 'package.json': '{ "type": "module" }' });
  }

  it('new reflex writes one whose test passes, and overwrites nothing', async () => {
    install();
    await succeeds(cli, 'init');
    assert.match(await succeeds(cli, 'new', 'reflex', 'cap'), /node --test reflexes\/cap\.test\.mjs/);
    assert.match(await succeeds('--test', '--test-reporter=tap', 'reflexes/cap.test.mjs'), /# pass 1/);
    assert.match((await node(cli, 'new', 'reflex', 'cap')).output, /is there already/);
    assert.equal((await node(cli, 'new', 'reflex', '../out')).code, 2);
  });

  it('check sets every reflex up, and opens no store', async () => {
    rig.write({ a: 'setInterval(() => {}, 10); return {};', b: 'return {};' }, ['a', { use: 'b', roles: [2] }]);
    assert.match(await succeeds(cli, 'check'), /in order: a\.$/);
    assert.match(await succeeds(cli, 'check', '--role', '2'), /in order: a, b\.$/);
    assert.ok(!existsSync(path('data')));
  });

  const broken = {
    'a syntax error': ['\nexport default {{', /a\.ts:2/],
    'a throw in setup': [reflexOf(`throw new Error('broken');`), /a\.ts:3.*broken/],
    'an exit in setup': [reflexOf(`process.exit(0);`), /a\.ts:3.*process\.exit/],
    'a wrong option': [untypedFilter, /reflexes\.json:1.*word/],
  };
  for (const [fault, [source, place]] of Object.entries(broken)) {
    it(`${fault} stops serve and check, with the file and line`, async () => {
      rig.write({}, [{ use: 'a', options: source === untypedFilter ? { word: 1 } : {} }]);
      write({ 'reflexes/a.ts': source });
      for (const { code, output } of await Promise.all([node(cli, 'serve', '--port', '0'), node(cli, 'check')])) {
        assert.equal(code, 1, output);
        assert.match(output, place);
        assert.doesNotMatch(output, /\n\s+at /);
      }
    });
  }

  it('tryReflex runs a file, or a shipped reflex by name', async () => {
    write({ 'filter.ts': untypedFilter });
    for (const reflex of [path('filter.ts'), 'no-spam']) {
      const server = await tryReflex(reflex, { options: { word: 'ham' } });
      rig.later(() => server.close());
      const chat = await rig.receiver('chat', 'say', {}, { servers: server.url });
      await chat.request('chat', 'say', { text: 'spam' });
      await refused(chat.send('chat', 'say', { text: 'ham' }), 'REJECTED', /No spam/);
    }
  });

  it('tryReflex shows a reflex publications and joins', async () => {
    write({
      'host.ts': reflexOf(`return {
        authorize: (action) => (action.permission === 'join' && action.room === 'staff' ? { reject: 'Staff only' } : undefined),
        onMessage: ({ body }) => ({ change: { body: body.toUpperCase() } }),
      };`),
    });
    const server = await tryReflex(path('host.ts'), { match: { room: 'chat/*' } });
    rig.later(() => server.close());
    const ada = await server.connect();
    const { got } = await enter(ada, 'chat/lobby');
    await ada.publish('chat/lobby', 'say', 'hi');
    assert.equal((await got.next()).body, 'HI');
    await refused(ada.join('staff'), 'FORBIDDEN', /Staff only/);
  });

  it("the README's sample is docs/examples/hello.js, and runs on the default config", async () => {
    const sample = read('docs/examples/hello.js');
    assert.ok(read('README.md').includes(`\`\`\`js\n${sample}\`\`\``));
    const { url } = await rig.process();
    install();
    const connectHere = `import * as sdk from 'reflexmq'; const connect = (options) => sdk.connect({ ...options, servers: '${url}' });`;
    const [imports, ...rest] = sample.split('\n');
    assert.equal(imports, `import { connect } from 'reflexmq';`);
    write({ 'hello.js': [connectHere, ...rest].join('\n') });
    assert.equal(await succeeds('hello.js'), 'heard: hello\nNo spam, please');
    const { time, server } = await (await rig.connect()).request('clock', 'now', {});
    assert.deepEqual([new Date(time).toISOString(), server], [time, 'main']);
  });

  it('strict TypeScript infers options, checks verdicts, and takes a hook with no types', async () => {
    install();
    await succeeds(cli, 'new', 'reflex', 'cap');
    write({
      'tsconfig.json': read('test/consumer/tsconfig.json'),
      'typed.ts': read('test/reflex/typed.ts'),
      'untyped.ts': untypedFilter,
      'manual.ts': /```ts\n(.*?)```/s.exec(read('docs/guides/reflexes.md'))[1],
    });
    await succeeds(join(root, 'node_modules/typescript/bin/tsc'));
  });
});
