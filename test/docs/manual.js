import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../support/processes.js';

const FENCE = /^ *```(\w*)\n(.*?)^ *```$/gms;

/** Each page has its `path` from the root, its fenced `blocks`, and the `prose` around them. */
export const pages = [
  'README.md',
  'CONTRIBUTING.md',
  ...readdirSync(join(root, 'docs'), { recursive: true }).map((name) => join('docs', name)),
]
  .filter((path) => path.endsWith('.md') && !path.includes('node_modules'))
  .map((path) => {
    const text = readFileSync(join(root, path), 'utf8');
    const blocks = [...text.matchAll(FENCE)].map(({ 1: language, 2: code, index }) => ({
      path,
      line: text.slice(0, index).split('\n').length,
      language,
      code,
    }));
    return { path, blocks, prose: text.replace(FENCE, '') };
  });

export const blocksIn = (...languages) =>
  pages.flatMap(({ blocks }) => blocks).filter(({ language }) => languages.includes(language));
