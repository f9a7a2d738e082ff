import assert from 'node:assert/strict';
import { useReflexRig } from '../support/reflexes.js';

describe("an entry's match", () => {
  const rig = useReflexRig();
  const spy = `const ofService = (hook) => ({ name }) => probe.note(hook + ' ' + name);
    const ofMessage = (hook) => ({ to, event }) => probe.note(hook + ' ' + to + '.' + event);
    return {
      onConnect: ({ token }) => probe.note('onConnect ' + token),
      authorize: ({ permission, to, event }) => void (permission === 'send' && ofMessage('authorize')({ to, event })),
      onRefuse: ({ operation, message }) => (message ? ofMessage('onRefuse')(message) : probe.note('onRefuse ' + operation)),
      ...Object.fromEntries(['onRegister', 'onJoin', 'onDisconnect'].map((hook) => [hook, ofService(hook)])),
      ...Object.fromEntries(['onMessage', 'onAccept', 'onSettle', 'choose', 'onDeliver'].map((hook) => [hook, ofMessage(hook)])),
    };`;

  it('narrows each hook as the table in the manual says', async () => {
    await rig.serve({ spy }, [{ use: 'spy', match: { service: 'billing', event: 'charge' } }]);
    const event = { schema: { type: 'object' }, handler() {} };
    for (const name of ['shop', 'billing']) {
      const service = await rig.connect({ name, token: name, events: { charge: event, other: event } });
      for (const sent of ['other', 'charge']) {
        await service.request(name, sent, {});
        await assert.rejects(service.request(name, sent, 'no object'));
      }
      if (name === 'shop') await assert.rejects(service.admin('reflexes', {}));
      await service.close();
    }
    await rig.notes.until((all) => all.includes('onDisconnect billing'));

    const expected = [
      ...['shop', 'billing'].flatMap((name) => [
        `onConnect ${name}`,
        `authorize ${name}.charge`,
        `authorize ${name}.other`,
      ]),
      ...['onRegister', 'onJoin', 'onDisconnect'].map((hook) => `${hook} billing`),
      ...['onMessage', 'onAccept', 'onSettle', 'onRefuse', 'choose', 'onDeliver'].map(
        (hook) => `${hook} billing.charge`,
      ),
      'onRefuse reflexes',
    ];
    assert.deepEqual(new Set(rig.notes.all), new Set(expected));
  });

  it('covers mail, rooms or both, by which of service and room it names', async () => {
    const matches = {
      neither: {},
      service: { service: 'shop' },
      room: { room: 'chat/*' },
      both: { service: 'shop', room: 'chat/*' },
    };
    const sorter = `const note = (hook) => ({ to }) => probe.note([context.options.name, hook, to.room ?? to].join(' '));
      return Object.fromEntries(['onMessage', 'onAccept', 'onDeliver', 'onSettle', 'choose'].map((hook) => [hook, note(hook)]));`;
    const entries = Object.entries(matches).map(([name, match]) => ({ use: 'sorter', name, match, options: { name } }));
    await rig.serve({ sorter }, entries);
    const shop = await rig.receiver('shop', 'say');
    for (const room of ['chat/lobby', 'news']) {
      await shop.publish(room, 'say', 1);
      await shop.history(room);
    }
    await shop.send('shop', 'say', 1, { until: 'processed' });
    await rig.notes.until((all) => all.includes('both onSettle shop'));

    const seen = (names, hooks, to) => names.flatMap((name) => hooks.map((hook) => `${name} ${hook} ${to}`));
    const ofRooms = ['onMessage', 'onAccept', 'onDeliver'];
    const expected = [
      ...seen(['neither', 'room', 'both'], ofRooms, 'chat/lobby'),
      ...seen(['neither'], ofRooms, 'news'),
      ...seen(['neither', 'service', 'both'], [...ofRooms, 'onSettle', 'choose'], 'shop'),
    ];
    assert.deepEqual(new Set(rig.notes.all), new Set(expected));
  });
});
