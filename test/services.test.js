import assert from 'node:assert/strict';
import { hostname } from 'node:os';
import { Arrivals, gate, nextState, refused, useRig } from './support/rig.js';

const names = (services) => services.map(({ name }) => name).sort((a, b) => a.localeCompare(b));
const amount = { type: 'object', properties: { amount: { type: 'number' } }, required: ['amount'] };

describe('services', () => {
  const rig = useRig();

  describe('as declared', () => {
    it('are listed with their traits, schemas and queue depth, and without their key', async () => {
      const traits = { name: 'billing', user: 'ann', type: 'worker', properties: { zone: 'eu' }, priority: 2 };
      const billing = await rig.connect({ ...traits, key: 'private', events: { audit: { schema: amount } } });
      const shop = await rig.connect();
      for (const n of [1, 2, 3]) await shop.send('billing', 'audit', { amount: n });
      await billing.get();
      const events = { audit: { schema: amount, pull: true, waiting: 2, running: 1 } };
      assert.deepEqual(await shop.services(), [
        { ...traits, id: billing.id, machine: hostname(), status: 'active', connected: true, events },
      ]);
    });

    it('are found by any field, with wildcards', async () => {
      const billing = await rig.receiver('billing', 'go', {}, { type: 'worker', machine: 'm1', user: 'ann' });
      await rig.receiver('billboard', 'go', {}, { type: 'screen', machine: 'm2' });
      const cases = [
        ['bill*', ['billboard', 'billing']],
        ['*ing', ['billing']],
        ['bill', []],
        [{ id: billing.id }, ['billing']],
        [{ user: 'ann' }, ['billing']],
        [{ machine: 'm*', type: 'screen' }, ['billboard']],
      ];
      for (const [profile, expected] of cases) {
        assert.deepEqual(names(await billing.services(profile)), expected);
        assert.equal((await billing.broadcast(profile, 'go', {})).copies, expected.length);
      }
    });

    it('join and leave rooms through their properties', async () => {
      const ann = await rig.receiver('ann', 'say', {}, { properties: { rooms: ['red', 'blue'], floor: 1 } });
      const bob = await rig.receiver('bob', 'say', {}, { properties: { rooms: ['red'], floor: 2 } });
      const say = (properties, body) => ann.broadcast({ properties }, 'say', body, { until: 'processed' });
      await say({ rooms: 'red' }, 1);
      await say({ rooms: 'blue' }, 2);
      await say({ floor: 2 }, 3);
      await bob.update({ properties: { rooms: ['blue'] } });
      await say({ rooms: 'red' }, 4);
      await say({ rooms: 'blue' }, 5);
      await say({ floor: 2 }, 6);
      const heard = ({ got }) => got.all.map(({ body }) => body);
      assert.deepEqual(heard(ann), [1, 2, 4, 5]);
      assert.deepEqual(heard(bob), [1, 3, 5]);
    });
  });

  describe('as they change', () => {
    it('add, replace and remove events', async () => {
      const service = await rig.connect({ name: 'billing' });
      const refund = () => service.request('billing', 'refund', {});
      await refused(refund(), 'NO_ADDRESSEE', /named "billing" handles "refund"/);
      await service.addEvent('refund', { handler: () => 1 });
      assert.equal(await refund(), 1);
      await service.addEvent('refund', { handler: () => 2 });
      assert.equal(await refund(), 2);
      await service.removeEvent('refund');
      await refused(refund(), 'NO_ADDRESSEE');
    });

    it('finish a running handler whose event is removed', async () => {
      const finish = gate();
      const service = await rig.receiver('billing', 'charge', { handler: () => finish });
      const answer = service.request('billing', 'charge', {});
      await service.got.next();
      await service.removeEvent('charge');
      finish.resolve('done');
      assert.equal(await answer, 'done');
    });

    it('get no mail while inactive, and what waited once active', async () => {
      const service = await rig.receiver('billing', 'charge', {}, { status: 'inactive' });
      await refused(service.send('billing', 'charge', 1), 'NO_ADDRESSEE');
      await service.send('billing', 'charge', 2, { delivery: 'persistent' });
      assert.equal((await service.services())[0].status, 'inactive');
      assert.equal(service.got.all.length, 0);
      await service.update({ status: 'active' });
      assert.equal((await service.got.next()).body, 2);
    });

    it('keep their declaration when a change is refused', async () => {
      const service = await rig.receiver('billing', 'charge', { handler: () => 'old' });
      const broken = { schema: { type: 'nmber' }, handler: () => 'new' };
      await refused(service.addEvent('charge', broken), 'INVALID_ARGUMENT', /schema/);
      await service.update({ type: 'worker' });
      assert.equal(await service.request({ type: 'worker' }, 'charge', {}), 'old');
    });

    it('keep their id and their changes across a reconnect', async () => {
      const proxy = await rig.proxy(await rig.server());
      const service = await rig.connect({ name: 'billing', servers: proxy.url });
      const { id } = service;
      await service.addEvent('refund', { handler: () => 'ok' });
      await service.update({ type: 'worker' });
      const back = nextState(service, 'open');
      proxy.cut();
      await back;
      assert.equal(await service.request({ id, type: 'worker' }, 'refund', {}), 'ok');
    });
  });

  describe('watched', () => {
    it('come as a snapshot, then as changes, until the watch is stopped', async () => {
      const watcher = await rig.receiver('first', 'go', {}, { type: 'screen' });
      const changes = new Arrivals();
      const stop = await watcher.watch({ type: 'screen' }, changes.push);
      assert.deepEqual(names(changes.all[0].services), ['first']);
      await rig.receiver('unwatched', 'go');
      const second = await rig.receiver('second', 'go', {}, { type: 'screen' });
      await second.update({ status: 'inactive' });
      await second.update({ type: 'till' });
      await second.update({ type: 'screen' });
      await second.close();
      await watcher.services();
      stop();
      await watcher.update({ priority: 1 });
      assert.deepEqual(
        changes.all.slice(1).map(({ is, service }) => `${is} ${service.name}`),
        ['added', 'changed', 'removed', 'added', 'removed'].map((is) => `${is} second`),
      );
    });

    it('show as not connected while warm', async () => {
      const service = await rig.receiver('billing', 'go', {}, { key: 'b' });
      const changes = new Arrivals();
      await (await rig.connect()).watch('billing', changes.push);
      await service.close();
      const [, { is, service: info }] = await changes.take(2);
      assert.deepEqual([is, info.connected], ['changed', false]);
    });

    it('come as a new snapshot after a reconnect', async () => {
      const proxy = await rig.proxy(await rig.server());
      const changes = new Arrivals();
      await (await rig.connect({ servers: proxy.url })).watch({}, changes.push);
      proxy.refuse();
      proxy.cut();
      await rig.receiver('meanwhile', 'go');
      proxy.heal();
      const [before, after] = await changes.take(2);
      assert.deepEqual([before.services, names(after.services)], [[], ['meanwhile']]);
      await rig.receiver('later', 'go');
      assert.equal((await changes.next()).service.name, 'later');
    });
  });

  describe('with schemas', () => {
    it('get only the bodies that they accept, and the sender is told the path', async () => {
      const numbers = await rig.receiver('billing', 'charge', { schema: amount, handler: () => 'numbers' });
      await refused(numbers.send('billing', 'charge', { amount: '1' }), 'INVALID_BODY', /body\.amount must be number/);
      await refused(numbers.send('billing', 'charge'), 'INVALID_BODY', /body must be object/);
      await rig.receiver('billing', 'charge', { schema: { bytes: true }, handler: () => 'bytes' });
      assert.equal(await numbers.request('billing', 'charge', Uint8Array.of(1)), 'bytes');
      assert.equal(await numbers.request('billing', 'charge', { amount: 1 }), 'numbers');
      assert.equal((await numbers.broadcast('billing', 'charge', { amount: 1 })).copies, 1);
    });

    it('fail a request whose reply does not fit', async () => {
      const service = await rig.receiver('billing', 'echo', { reply: amount, handler: (body) => body });
      assert.deepEqual(await service.request('billing', 'echo', { amount: 1 }), { amount: 1 });
      await refused(service.request('billing', 'echo', {}), 'HANDLER_FAILED', /reply\.amount is required/);
    });
  });

  describe('with a mistyped option', () => {
    const declarations = [
      [{ nmae: 'a' }, /nmae" is unknown\. Did you mean "name"/],
      [{ name: 7 }, /name" must be string/],
      [{ status: 'on' }, /status" must be one of active, inactive/],
      [{ properties: { a: {} } }, /properties\.a" must be a string, number, boolean or null, or an array/],
      [{ events: { a: { concurency: 2 } } }, /Did you mean "concurrency"/],
      [{ events: { a: { concurrency: 0 } } }, /concurrency" must be >= 1/],
      [{ events: { a: { schema: 'object' } } }, /schema" must be a JSON Schema/],
      [{ events: { a() {} } }, /\{ handler: function \}/],
    ];
    for (const [options, reason] of declarations)
      it(`are refused at connect: ${reason.source}`, () => refused(rig.connect(options), 'INVALID_ARGUMENT', reason));

    it("are refused at connect with the SDK's own option as the way out", async () => {
      await refused(rig.connect({ server: 'ws://127.0.0.1' }), 'INVALID_ARGUMENT', /"servers"/);
      await refused(rig.connect({ events: { a: { handle() {} } } }), 'INVALID_ARGUMENT', /"handler"/);
      await refused(rig.connect({ events: null }), 'INVALID_ARGUMENT', /"events" must be an object/);
      await refused(rig.connect({ onError() {} }), 'INVALID_ARGUMENT', /"onError" is a function/);
    });

    it('are refused, and not ignored, where only the SDK sees them', async () => {
      const service = await rig.receiver('a', 'go');
      const invalid = (call, reason) => refused(call, 'INVALID_ARGUMENT', reason);
      assert.throws(() => service.on('go', () => {}), { code: 'INVALID_ARGUMENT', message: /addEvent/ });
      assert.throws(() => service.on('error'), { code: 'INVALID_ARGUMENT', message: /listener/ });
      await invalid(
        service.watch(() => {}),
        /watch\(profile, listener\)/,
      );
      await invalid(service.get({}, 1000), /timeoutMs/);
      await invalid(service.get({}, { timeout: 1000 }), /timeoutMs/);
      await invalid(service.get({}, { timeoutMs: '1000' }), /must be a number/);
      await invalid(service.envelopes({}, { max: 1 }), /limit/);
      await invalid(service.addEvent({ stop: {} }), /takes a name/);
      await invalid(service.update(), /takes an object/);
      await invalid(service.close({ timeout: 1 }), /timeoutMs, disconnect/);
      await invalid(service.send('a', 'go', 0, { signal: new AbortController() }), /AbortSignal/);
      await service.send('a', 'go', 1, { until: 'processed' });
      assert.equal(service.got.all.length, 1);
    });

    it('are refused at a call, which changes nothing', async () => {
      const service = await rig.receiver('a', 'go');
      const invalid = (call, reason) => refused(call, 'INVALID_ARGUMENT', reason);
      await invalid(service.send({ nmae: 'a' }, 'go', 0), /Did you mean "name"/);
      await invalid(service.send({ user: undefined }, 'go', 0), /"user" is undefined/);
      await invalid(service.send('', 'go', 0), /"to" must be a service name/);
      await invalid(service.send('a', 'go', 0, { delivery: 'durable' }), /one of transient, guaranteed, persistent/);
      await invalid(service.send('a', 'go', 0, { priority: 10 }), /"priority" must be <= 9/);
      await invalid(service.send('a', 'go', 0, { copies: 'every' }), /a whole number or 'all'/);
      await invalid(service.send('a', 'go', 0, { ttl: 5 }), /ttl/);
      await invalid(service.services({ typ: 'a' }), /Did you mean "type"/);
      await invalid(service.update({ name: 'b' }), /not "name"/);
      await service.send('a', 'go', 1, { until: 'processed' });
      assert.equal(service.got.all.length, 1);
    });
  });
});
