import { defineReflex } from 'reflexmq/reflex';
import { createLogin } from './login.js';
import { options } from './options.js';
import { judge } from './rules.js';

export default defineReflex({
  options,
  async setup({ options, state }) {
    const login = await createLogin(options, state);
    return {
      onConnect: login,
      authorize: (action, peer) => judge(options.rules, action, peer),
    };
  },
});
