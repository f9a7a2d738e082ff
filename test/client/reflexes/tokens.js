import { defineReflex } from 'reflexmq/reflex';

export default defineReflex({
  options: { type: 'object', properties: { refuseAll: { type: 'boolean' } } },
  setup: ({ options }) => ({
    onConnect({ token = 'bad' }) {
      const [user, ms] = token.split(':');
      if (user === 'bad' || options.refuseAll) return { reject: 'That token is not good here' };
      return ms === undefined ? { user } : { user, expiresAt: Date.now() + Number(ms) };
    },
  }),
});
