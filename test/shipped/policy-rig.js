import { randomBytes, scryptSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { useReflexRig } from '../support/reflexes.js';
import { openRpc } from '../wire/sockets.js';

export const tokenOf = (user) => `the-api-token-of-${user}`;

/** For `access`: users who log in with `tokenOf` their names. */
export const usersOf = (...names) => Object.fromEntries(names.map((name) => [name, { tokens: [tokenOf(name)] }]));

/** A hash at the lowest cost, for tests that need many. */
export function cheapHash(password) {
  const salt = randomBytes(16);
  const key = scryptSync(password, salt, 32, { N: 2 ** 10, r: 8, p: 3 });
  return `scrypt:10:${salt.toString('base64url')}:${key.toString('base64url')}`;
}

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/** A rig whose server runs the shipped reflex `use`. */
export function usePolicyRig(use) {
  const rig = useReflexRig();
  return Object.assign(rig, {
    start: (options, entry) => rig.serve({}, [{ use, options, ...entry }]),
    reconfigure: (options, entry) => rig.change({}, [{ use, options, ...entry }]),
    as: (user, options) => rig.connect({ token: tokenOf(user), ...options }),

    /** Serves the manual's example of this reflex. */
    startExample(page) {
      const text = readFileSync(new URL(`../../docs/reference/${page}`, import.meta.url), 'utf8');
      const examples = [...text.matchAll(/```json\n(.*?)```/gs)].map(([, json]) => json);
      rig.scratch.write({ 'config/reflexes.json': examples.find((json) => json.includes(`"use": "${use}"`)) });
      return rig.server({ config: rig.scratch.path('config') });
    },

    /** One hello, which is not tried again. Resolves to the welcome or the failure. */
    async login(token) {
      const rpc = await openRpc(rig);
      return rpc.request('hello', { token }).then(undefined, (error) => error.data);
    },
  });
}
