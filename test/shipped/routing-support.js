// What the tests of router, compress and cipher share.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../support/processes.js';

export const bodiesOf = (messages) => messages.map(({ body }) => body);
export const router = (routes = [], options = {}) => ({ use: 'router', options: { routes, ...options } });

/** The entries of the last reflexes.json in a page of the manual that begins with this reflex. */
export function exampleOf(page, use) {
  const blocks = readFileSync(join(root, 'docs/reference', page), 'utf8').matchAll(/```json\n(.*?)```/gs);
  return [...blocks].map(([, json]) => JSON.parse(json).reflexes).findLast(([entry]) => entry.use === use);
}

/** Every byte in a data folder. */
export function contentOf(folder) {
  const files = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isFile());
  return Buffer.concat(files.map(({ name }) => readFileSync(join(folder, name))));
}

/** Why the server's last reload was refused. */
export function reloadProblem({ logs }) {
  return logs.all.findLast(({ msg }) => msg.startsWith('reflexes not reloaded'))?.reason;
}

export const AUTHENTICATE = `return {
  onConnect: ({ token }) => (token === undefined || token === 'wrong' ? { reject: 'Who?' } : { user: token }),
  authorize: ({ permission }, { user }) => (user === 'admin' && permission === 'route' ? { allow: true } : undefined),
};`;
