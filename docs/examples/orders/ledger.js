import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';

await connect({
  events: {
    sum: {
      concurrency: 2,
      async handler({ store }, { signal }) {
        // A pretend query, which ends early if the report is cancelled.
        await sleep(400, undefined, { signal });
        return store * 100;
      },
    },
  },
});
