import { defineReflex } from 'reflexmq/reflex';
import { createLogin } from './login.js';
import { createMemory, type Memory } from './memory.js';
import { options } from './options.js';
import { createJudge } from './rules.js';

export default defineReflex({
  options,
  async setup({ options, state, log }) {
    return {
      onConnect: await createLogin(options, (state.memory ??= createMemory()) as Memory, log),
      authorize: createJudge(options.rules),
    };
  },
});
