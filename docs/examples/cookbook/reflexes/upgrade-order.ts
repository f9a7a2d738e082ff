import { defineReflex, type Message } from 'reflexmq/reflex';

type V1 = { version?: 1; item: string; price: number };
type V2 = { version: 2; item: string; cents: number };
type V3 = { version: 3; items: { name: string; cents: number }[] };

const toV2 = ({ item, price }: V1): V2 => ({ version: 2, item, cents: Math.round(price * 100) });
const toV3 = ({ item, cents }: V2): V3 => ({ version: 3, items: [{ name: item, cents }] });

export default defineReflex({
  setup: ({ metrics }) => ({
    onMessage({ body }: Message<V1 | V2 | V3 | undefined>) {
      if (!body) return;
      let order = body;
      if (order.version === undefined || order.version === 1) order = toV2(order);
      if (order.version === 2) order = toV3(order);
      if (order === body) return;

      metrics.count('upgraded');
      return { change: { body: order } };
    },
  }),
});
