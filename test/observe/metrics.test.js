import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { enter, publishAll, roomsEntry } from '../rooms/support.js';
import { tokenOf, usePolicyRig, usersOf } from '../shipped/policy-rig.js';
import { errorsIn, eventually, needProgram, range, refused } from '../support/rig.js';
import { httpUrl } from './support.js';

describe('/metrics', () => {
  const rig = usePolicyRig('access');
  const get = (user) =>
    fetch(httpUrl(rig.main, '/metrics'), { headers: user && { authorization: `Bearer ${tokenOf(user)}` } });
  const scrape = async () => (await get()).text();
  const seriesIn = (text) => text.match(/^[^#\n].*(?= )/gm);

  async function busyServer() {
    const judge = `metrics.set('odd', NaN); metrics.set('level', -2); return { onMessage({ event, body }) { metrics.count('seen'); if (body === 'spam') return { reject: 'no', code: event.toUpperCase() }; } };`;
    await rig.serve({ judge }, undefined, { pools: [{ id: 'reports', autoStart: false, secret: 's'.repeat(32) }] });
    await traffic('desk');
  }
  async function traffic(name) {
    const desk = await rig.receiver(name, name);
    await desk.request(name, name, 'fine');
    await desk.send(name, name, 'spam').catch(() => {});
    await desk.send(`absent-${name}`, name, 'fine', { delivery: 'persistent' });
  }

  it('has the figures of mail, reflexes and pools, each of them in the manual', async () => {
    await busyServer();
    const text = await scrape();
    for (const line of [
      'reflexmq_messages_accepted_total 2',
      'reflexmq_messages_refused_total{code="REJECTED"} 1',
      'reflexmq_copies_ended_total{outcome="acknowledged"} 1',
      'reflexmq_copies_waiting 1',
      'reflexmq_copies_unserved 1',
      'reflexmq_latency_seconds_count 1',
      'reflexmq_reflex_refusals_total{reflex="judge"} 1',
      'reflexmq_reflex_metric{reflex="judge",name="seen"} 3',
      'reflexmq_reflex_metric{reflex="judge",name="level"} -2',
      'reflexmq_pool_workers{pool="reports",state="ready"} 0',
    ])
      assert.ok(text.split('\n').includes(line), `${line} is not in\n${text}`);
    const manual = readFileSync(new URL('../../docs/reference/metrics.md', import.meta.url), 'utf8');
    for (const [, name] of text.matchAll(/^# TYPE (\S+)/gm)) assert.ok(manual.includes(`\`${name}\``), name);
  });

  it('has the figures of rooms', async () => {
    await rig.server({ reflexes: [roomsEntry({ match: '*', keep: { messages: 1 } })], limits: { roomBytes: 2 ** 30 } });
    const ada = await rig.connect();
    const [{ position }] = await publishAll(ada, 'lobby', [1, 2, 3]);
    const [late] = await Promise.all([enter(ada, 'lobby', { after: position }), enter(ada, 'lobby')]);
    await late.got.next();
    await ada.publish('lobby', 'say', 4, { delivery: 'transient' });
    await late.got.next();
    const text = await scrape();
    for (const line of [
      'reflexmq_room_publications_total{delivery="guaranteed"} 3',
      'reflexmq_room_publications_total{delivery="transient"} 1',
      'reflexmq_room_deliveries_total 3',
      'reflexmq_room_gaps_total 1',
      'reflexmq_room_joins 2',
      'reflexmq_rooms_joined 1',
    ])
      assert.ok(text.split('\n').includes(line), `${line} is not in\n${text}`);
    const [bytes, ratio] = text.match(/(?<=^reflexmq_room_stored_\w+ ).*/gm).map(Number);
    assert.ok(bytes > 0);
    assert.equal(ratio, bytes / 2 ** 30);
  });

  it('passes promtool', async function () {
    const promtool = needProgram(this, 'promtool');
    await busyServer();
    const { status, stdout, stderr } = spawnSync(promtool, ['check', 'metrics'], {
      input: await scrape(),
      encoding: 'utf8',
    });
    assert.equal(status, 0, stdout + stderr);
  });

  it('has no more series for more names, once 100 have theirs', async () => {
    await busyServer();
    const sender = await rig.connect();
    await Promise.all(range(150).map((n) => sender.send(`name-${n}`, 'job', {}, { delivery: 'persistent' })));
    const before = seriesIn(await scrape());
    assert.equal(before.filter((series) => series.startsWith('reflexmq_service_instances')).length, 100);
    for (const name of ['one', 'two', 'three']) await traffic(name);
    assert.deepEqual(seriesIn(await scrape()), before);
  });

  it('has the series that the manual alerts on from the start, and only for the services listed', async () => {
    await rig.server({ metricServices: ['mailer', 'report*'] });
    const text = await scrape();
    const manual = readFileSync(new URL('../../docs/guides/operating.md', import.meta.url), 'utf8');
    const alerts = [...manual.matchAll(/^\| `(reflexmq_(?!pool|cluster)\w+)`/gm)].map(([, name]) => name);
    assert.ok(alerts.length > 5);
    for (const name of alerts) assert.match(text, new RegExp(`^${name}({.*})? 0$`, 'm'));
    for (const code of ['CAPACITY_EXCEEDED', 'STORE_FAILED']) assert.ok(text.includes(`_total{code="${code}"} 0`));
    for (const name of ['reports', 'tab']) await rig.receiver(name, 'job');
    assert.deepEqual((await scrape()).match(/(?<=^reflexmq_service_instances{service=")\w+/gm), ['mailer', 'reports']);
  });

  it('tells a dead worker from a closed tab', async () => {
    const server = await rig.server();
    const proxy = await rig.proxy();
    const shop = await rig.connect();
    const handler = () => Promise.reject(new Error('bounced'));
    await rig.receiver('mailer', 'mail', { handler, retry: { attempts: 1 } }, { servers: proxy.url, type: 'smtp' });
    await rig.receiver('tab "1"\\', 'news', {}, { servers: proxy.url, type: 'tab' });
    const figuresOf = async (name) => {
      const lines = (await scrape()).split('\n').filter((line) => line.includes(`{service=${JSON.stringify(name)},`));
      return Object.fromEntries(lines.map((line) => [/service_(\w+)/.exec(line)[1], Number(line.split(' ').at(-1))]));
    };
    await refused(shop.send({ type: 'smtp' }, 'mail', {}, { until: 'processed' }), 'HANDLER_FAILED');
    assert.equal((await figuresOf('mailer')).instances, 1);

    await proxy.close();
    await eventually(async () => (await shop.services()).every(({ connected }) => !connected));
    await shop.broadcast({ type: 'tab' }, 'news', {});
    await shop.broadcast({ type: 'tab' }, 'news', {}, { delivery: 'persistent' });
    assert.match(await scrape(), /^reflexmq_copies_unserved 0$[^]*^reflexmq_oldest_waiting_seconds 0$/m);
    await Promise.all(['mailer', { type: 'smtp' }].map((to) => shop.send(to, 'mail', {})));

    const idle = { instances: 0, copies_waiting: 0, copies_running: 0, copies_unserved: 0, copies_failed_total: 0 };
    assert.deepEqual(await figuresOf('tab "1"\\'), { ...idle, oldest_waiting_seconds: 0 });
    await eventually(async () => (await figuresOf('mailer')).oldest_waiting_seconds > 0);
    const { oldest_waiting_seconds: _age, ...mailer } = await figuresOf('mailer');
    assert.deepEqual(mailer, { ...idle, copies_waiting: 2, copies_unserved: 2, copies_failed_total: 1 });
    assert.deepEqual(errorsIn(server), []);
  });

  it('takes a grant of its own once access is on', async () => {
    const users = { ...usersOf('admin', 'scraper'), tenant: { tokens: [tokenOf('tenant')], namespace: 'red' } };
    await rig.start({
      users,
      rules: [
        { users: ['admin'], administer: true },
        { users: ['scraper', 'tenant'], metrics: true },
      ],
    });
    const statuses = await Promise.all(
      [undefined, 'stranger', 'admin', 'tenant', 'scraper'].map(async (user) => (await get(user)).status),
    );
    assert.deepEqual(statuses, [401, 401, 403, 403, 200]);
  });

  it('is closed where other machines can reach it, even with allowAnonymous', async () => {
    await rig.server({ trustProxy: ['127.0.0.1'], allowAnonymous: true });
    const response = await get();
    assert.equal(response.status, 403);
    assert.match(await response.text(), /"metrics" grant/);
  });

  it('stays the path of an app that has the server at its root', async () => {
    const app = createServer((request, response) => rig.main.handle(request, response) || response.end('the app'));
    await once(app.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => app.close().closeAllConnections());
    await rig.server({ server: app });
    assert.equal(await scrape(), 'the app');
  });
});
