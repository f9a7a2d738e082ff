import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

/** Gives each test of the enclosing suite an empty folder, with a space and an accent in its name. */
export function useScratch() {
  let root;
  beforeEach(() => {
    root = realpathSync(mkdtempSync(join(tmpdir(), 'reflexmq é-')));
  });
  afterEach(() => rmSync(root, { recursive: true, force: true }));

  const path = (...names) => join(root, ...names);
  const write = (files) => {
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(path(name)), { recursive: true });
      writeFileSync(path(name), content);
    }
  };
  return { path, write };
}
