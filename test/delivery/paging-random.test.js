// Random work on mailboxes whose mail is paged in and out all the time. REFLEXMQ_SEEDS=200 plays more.
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { comparePages } from '../audit/pages.js';
import { seeded } from '../chaos/plan.js';
import { bodies, eventually, range } from '../support/rig.js';
import { fatal, useMailRig } from './support.js';

const STEPS = 60;
const EVENTS = ['a', 'b', 'c'];

describe('paged mail under random work', () => {
  const rig = useMailRig();

  for (const seed of range(Number(process.env.REFLEXMQ_SEEDS ?? 3), 1)) {
    it(`behaves as a plain list does, with seed ${seed}`, async () => {
      const random = seeded(seed);
      const below = (count) => Math.floor(random() * count);
      const pick = (items) => items[below(items.length)];
      await rig.server({ limits: { residentMessages: pick([8, 40, 200]) } });
      const box = await rig.connect({
        name: 'box',
        key: 'box',
        events: Object.fromEntries(EVENTS.map((one) => [one, {}])),
      });
      const senders = await Promise.all(range(3).map(() => rig.connect()));
      /** Each is `waiting`, `dead` or `gone`. */
      const mail = [];
      const matching = (state, { id, event, headers }) =>
        mail.filter(
          (one) =>
            one.state === state &&
            (id ?? one.id) === one.id &&
            (event ?? one.event) === one.event &&
            (headers?.kind ?? one.kind) === one.kind,
        );
      const anyMatch = () =>
        pick([{}, { event: pick(EVENTS) }, { headers: { kind: below(20) } }, { id: pick(mail).id }]);
      const mark = (found, state) => found.map((one) => (one.state = state)).length;

      const steps = {
        async send() {
          const [sender, events, mixed] = [pick(senders), pick([EVENTS, [pick(EVENTS)]]), below(2)];
          const sendOne = async () => {
            const one = {
              n: mail.length,
              event: pick(events),
              priority: mixed * below(2),
              kind: below(20),
              state: 'waiting',
            };
            mail.push(one);
            const options = { priority: one.priority, headers: { kind: one.kind } };
            one.id = (
              await sender.send('box', one.event, one.n, { ...options, ttlMs: mixed ? 3_600_000 : undefined })
            ).id;
          };
          await Promise.all(range(pick([1, 10, 150, 300])).map(sendOne));
        },
        async get() {
          const [match, fails] = [anyMatch(), below(2)];
          for (const _ of range(pick([1, 30]))) {
            const [first] = matching('waiting', match).sort((a, b) => b.priority - a.priority || a.n - b.n);
            const message = await box.get(match);
            assert.equal(message?.body, first?.n);
            if (first === undefined) return;
            first.state = fails ? 'dead' : 'gone';
            await (fails ? message.nack(fatal()) : message.ack());
          }
        },
        async envelopes() {
          const [match, limit] = [anyMatch(), pick([1, 50, 400])];
          const idsOf = (items) => items.map(({ id }) => id);
          assert.deepEqual(
            idsOf(await box.envelopes(match, { limit })),
            idsOf(matching('waiting', match).slice(0, limit)),
          );
        },
        async clear() {
          const { id } = pick(mail);
          assert.equal(await box.clear(id), mark(matching('waiting', { id }), 'gone') === 1);
        },
        async deadLetters() {
          const match = anyMatch();
          const listed = bodies(await box.deadLetters({ ...match, bodies: true })).sort((a, b) => a - b);
          assert.deepEqual(
            listed,
            matching('dead', match).map(({ n }) => n),
          );
        },
        async redriveOrPurge() {
          const [match, [verb, state]] = [
            anyMatch(),
            pick([
              ['redrive', 'waiting'],
              ['purge', 'gone'],
            ]),
          ];
          assert.equal(await box[verb](match), mark(matching('dead', match), state));
        },
        restart: () => below(3) === 0 && rig.restart(box, ...senders),
      };
      await steps.send();
      for (const _ of range(STEPS)) await steps[pick([...Object.keys(steps), 'send', 'get', 'get'])]();

      const { waiting, deadLetters } = await box.admin('server', {});
      assert.deepEqual([waiting, deadLetters], [matching('waiting', {}).length, matching('dead', {}).length]);
      assert.ok(rig.main.core.capacity.paged > 0);
      // The pictures differ for as long as pages are moving.
      await eventually(async () => isDeepStrictEqual(...(await comparePages(rig.main.core))));
    });
  }
});
