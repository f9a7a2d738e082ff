import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

describe("a user's codec", () => {
  const rig = useReflexRig();
  const flip = `const flip = async (bytes) => { await new Promise((go) => setTimeout(go)); return bytes.map((byte) => ~byte); };
    return { codec: { name: 'flip', encode: flip, decode: flip } };`;
  const mailbox = () => rig.connect({ name: 'box', key: 'box', events: { put: {} } });

  it('transforms what is stored, and reads it after a restart beside older plain mail', async () => {
    await rig.serve({});
    const box = await mailbox();
    await box.send('box', 'put', 'plain words');
    await rig.change({ flip });
    await box.send('box', 'put', 'secret words');
    const { data } = await rig.restart();
    const files = readdirSync(data, { withFileTypes: true }).filter((file) => file.isFile() && !/lock/.test(file.name));
    const stored = Buffer.concat(files.map(({ name }) => readFileSync(join(data, name))));
    assert.deepEqual([stored.includes('plain words'), stored.includes('secret words')], [true, false]);
    for (const body of ['plain words', 'secret words'])
      assert.equal((await box.get({}, { timeoutMs: 60_000 })).body, body);
  });

  it('is still alive after recovery has called it', async () => {
    await rig.serve({ flip: `probe.note(signal); ${flip}` });
    const box = await mailbox();
    const sender = await rig.connect();
    const reply = sender.request('box', 'put', 1, { delivery: 'guaranteed' });
    await (await box.get({}, { timeoutMs: 60_000 })).ack('a stored reply');
    await reply;
    await rig.restart();
    assert.deepEqual(
      rig.notes.all.map(({ aborted }) => aborted),
      [true, false],
    );
    await box.send('box', 'put', 2);
  });

  it('cannot be dropped while stored mail needs it', async () => {
    const server = await rig.serve({ flip });
    await (await mailbox()).send('box', 'put', 1);
    await rig.change({}, []);
    assert.match((await server.logs.find(({ level }) => level === 50)).reason, /needs the codec "flip"/);
    assert.equal(server.reflexes().length, 1);
    await refused(rig.restart(), 'INVALID_CONFIG', /needs the codec "flip"/);
  });

  it('refuses stored mail while it fails', async () => {
    await rig.serve({ flip: `return { codec: { name: 'flip', encode: () => 'text', decode: (bytes) => bytes } };` });
    const box = await mailbox();
    await refused(box.send('box', 'put', 1), 'STORE_FAILED');
    await rig.change({ flip });
    await box.send('box', 'put', 2);
    assert.equal((await box.get()).body, 2);
  });
});
