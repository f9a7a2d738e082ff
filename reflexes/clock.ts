import { defineReflex } from 'reflexmq/reflex';

// An example local service, answered inside the server: `await service.request('clock', 'now', {})`.
export default defineReflex({
  setup: ({ server }) => ({
    service: {
      name: 'clock',
      events: {
        now: { concurrency: 64, handler: () => ({ time: new Date().toISOString(), server: server.name }) },
      },
    },
  }),
});
