import { defineReflex, type Message, matches } from 'reflexmq/reflex';

const backlog = {
  type: 'object',
  properties: {
    service: { type: 'string', default: '*' },
    event: { type: 'string', default: '*' },
    above: { type: 'integer', minimum: 0 },
    everyMs: { type: 'integer', minimum: 10, default: 1000 },
  },
  required: ['above'],
  additionalProperties: false,
} as const;

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      to: { type: 'string', minLength: 1 },
      event: { type: 'string', minLength: 1, default: 'alert' },
      onMail: { type: 'boolean', default: false },
      backlog,
    },
    required: ['to'],
  },
  setup({ options: { to, event, onMail, backlog }, send, services, storage, isLeader, metrics, log }) {
    if (!onMail && backlog === undefined) throw new Error('give "onMail": true, a "backlog", or both');

    // Transient, since word of mail is of no use late, and a stored alert for each message would double the store's work.
    const onAccept = ({ id, event: mailEvent, to: addressee, from, namespace }: Message) => {
      const body = { is: 'mail', id, event: mailEvent, to: addressee, from };
      if (namespace === '') send(to, event, body, { delivery: 'transient' }).catch(() => metrics.count('undelivered'));
    };

    if (backlog !== undefined) {
      // The alerts that are raised are the keys of the storage, so that a cluster's next leader does not repeat them.
      const check = async () => {
        if (!isLeader()) return;
        const depths = new Map<string, number>();
        for (const { name, id, events } of await services(backlog.service)) {
          for (const [one, { waiting }] of Object.entries(events)) {
            // Instances of one service share their queue, so the deepest view of it counts, not their sum.
            const key = JSON.stringify([name ?? id, one]);
            if (matches(backlog.event, one)) depths.set(key, Math.max(depths.get(key) ?? 0, waiting));
          }
        }
        // A service that has gone has not recovered: its mail may still wait, out of sight.
        for (const key of storage.keys()) if (!depths.has(key)) await storage.delete(key);
        for (const [key, waiting] of depths) await report(key, waiting);
      };
      /** Once on the way up and once at half the mark on the way down, so that a queue at the mark is not noisy. */
      const report = async (key: string, waiting: number) => {
        const rising = storage.get(key) === undefined;
        if (rising ? waiting <= backlog.above : waiting > backlog.above / 2) return;
        const [service, queued] = JSON.parse(key) as [string, string];
        await send(to, event, { is: rising ? 'backlog' : 'recovered', service, event: queued, waiting });
        await (rising ? storage.set(key, true) : storage.delete(key));
      };
      let problem = '';
      const poll = async () => {
        const latest = await check().then(
          () => '',
          (error: Error) => error.message,
        );
        if (latest !== '' && latest !== problem)
          log.warn({ reason: latest }, 'an alert cannot be sent, and will be tried again');
        problem = latest;
        setTimeout(() => void poll(), backlog.everyMs);
      };
      setTimeout(() => void poll(), backlog.everyMs);
    }
    return onMail ? { onAccept } : {};
  },
});
