import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, renameSync, statSync } from 'node:fs';
import { refused } from '../support/rig.js';
import { usePolicyRig } from './policy-rig.js';

describe('monitor', () => {
  const rig = usePolicyRig('monitor');
  const recordsIn = (file) =>
    readFileSync(rig.scratch.path(file), 'utf8')
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  const kindsOf = (records) => records.flatMap(({ audit }) => audit ?? []);

  /** One connection with one message handled and one refused, and a secret wherever one can be. */
  async function visit(server, body = { card: 'SECRET' }) {
    const job = { schema: { type: 'object' }, handler: () => 'SECRET' };
    const desk = await rig.receiver('desk', 'job', job, { token: 'SECRET', key: 'SECRET', user: 'ann' });
    const { id } = await desk.send('desk', 'job', body, { headers: { pin: 'SECRET' }, until: 'processed' });
    await refused(desk.send('desk', 'job', 'SECRET'), 'INVALID_BODY');
    await desk.close();
    await server.close();
    return id;
  }

  it('logs connections, registrations and refusals, and no message, token or body', async () => {
    const server = await rig.start({});
    await visit(server);
    const records = server.logs.all.filter(({ audit }) => audit);
    assert.deepEqual(kindsOf(records), ['registered', 'refused', 'disconnected']);
    const [{ service, peer }, refusal, departure] = records;
    assert.deepEqual([service.name, service.user, service.events, peer.address], ['desk', 'ann', ['job'], '127.0.0.1']);
    assert.deepEqual([refusal.operation, refusal.code, refusal.message.event], ['send', 'INVALID_BODY', 'job']);
    assert.equal(departure.code, 'CLOSED');
    assert.doesNotMatch(JSON.stringify(server.logs.all), /SECRET/);
  });

  it('records a failed login and a changed declaration', async () => {
    const access = { anonymous: 'guest', rules: [{ users: ['guest'], register: ['desk'] }] };
    const { logs } = await rig.serve({}, [{ use: 'access', options: access }, 'monitor']);
    await rig.login('wrong');
    const { operation, code, peer } = await logs.find(({ audit }) => audit === 'refused');
    assert.deepEqual([operation, code, peer.address], ['hello', 'UNAUTHENTICATED', '127.0.0.1']);
    await (await rig.connect({ name: 'desk' })).addEvent('job');
    assert.equal((await logs.find(({ service }) => service?.events?.[0] === 'job')).peer.user, 'guest');
  });

  it("writes messages without their bodies to the manual's file, for its owner only", async () => {
    const server = await rig.startExample('policies.md');
    const id = await visit(server);
    const records = recordsIn('config/audit.jsonl');
    assert.deepEqual(kindsOf(records), ['registered', 'accepted', 'settled', 'refused', 'disconnected']);
    assert.deepEqual([records[1].message.id, records[2].message.id, records[2].is], [id, id, 'acknowledged']);
    assert.doesNotMatch(JSON.stringify(records), /SECRET/);
    assert.deepEqual(kindsOf(server.logs.all), []);
    if (process.platform !== 'win32')
      assert.equal(statSync(rig.scratch.path('config/audit.jsonl')).mode & 0o777, 0o600);
  });

  it('records bodies when asked', async () => {
    const server = await rig.start({ bodies: true });
    await visit(server, { list: [1, Uint8Array.of(0, 1, 255)] });
    assert.deepEqual(server.logs.all.find(({ audit }) => audit === 'accepted').body, { list: [1, { $bytes: 'AAH/' }] });
  });

  it('does not load without its file, carries on when it loses it, and says how much is missing', async () => {
    const options = { file: '../audit/trail.jsonl' };
    await refused(rig.start(options), 'INVALID_CONFIG', /trail\.jsonl/);
    mkdirSync(rig.scratch.path('audit'));
    const server = await rig.start(options);
    renameSync(rig.scratch.path('audit'), rig.scratch.path('rotated'));
    await rig.connect();
    await server.logs.find(({ msg }) => msg === 'the audit file cannot be written');
    mkdirSync(rig.scratch.path('audit'));
    await visit(server);
    const [gap, next] = recordsIn('audit/trail.jsonl');
    assert.deepEqual([gap.audit, gap.count, next.service.name], ['dropped', 1, 'desk']);
  });
});
