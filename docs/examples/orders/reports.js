import { connect } from 'reflexmq';

const stores = Array.from({ length: 12 }, (_, index) => index + 1);

await connect({
  events: {
    build: {
      async handler(_body, { step, progress }) {
        let done = 0;
        const sales = await Promise.all(
          stores.map(async (store) => {
            // Submitted once under this name. If this worker dies, the next one gets the same step's result.
            const amount = await step(`store-${store}`, 'ledger', 'sum', { store });
            progress({ done: ++done, of: stores.length });
            return amount;
          }),
        );
        return { total: sales.reduce((sum, amount) => sum + amount, 0) };
      },
    },
  },
});
