import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import * as fs from 'node:fs';
import { Watcher } from '../../dist/server/reflex/watcher.js';
import { useScratch } from '../support/scratch.js';

describe('the watcher', () => {
  const { path, write } = useScratch();
  let events, watcher;
  beforeEach(() => {
    events = new EventEmitter();
    watcher = new Watcher(
      () => events.emit('change'),
      (error) => events.emit('error', error),
    );
  });
  afterEach(() => watcher.close());

  const changed = () => once(events, 'change');
  const watch = (...names) => watcher.watch(names.map((name) => path(name))).then(changed);
  const remove = (name) => fs.rmSync(path(name), { recursive: true });
  const link = (target, name) => {
    fs.symlinkSync(target, path('new-link'));
    fs.renameSync(path('new-link'), path(name));
  };

  const saves = {
    'in place': (text) => write({ 'a/b/file': text }),
    'by rename': (text) => {
      write({ 'a/b/file.tmp': text });
      fs.renameSync(path('a/b/file.tmp'), path('a/b/file'));
    },
    'by truncating, then writing': async (text) => {
      fs.truncateSync(path('a/b/file'));
      await changed();
      write({ 'a/b/file': text });
    },
    'by deleting the file, then writing': async (text) => {
      remove('a/b/file');
      await changed();
      write({ 'a/b/file': text });
    },
    'by deleting the folder, then writing': async (text) => {
      remove('a');
      await changed();
      write({ 'a/b/file': text });
    },
    'by replacing the folder at once': (text) => {
      remove('a');
      write({ 'a/b/file': text });
    },
    'by moving the folder away': (text) => {
      fs.renameSync(path('a'), path(`old-${text}`));
      write({ 'a/b/file': text });
    },
  };

  for (const watched of ['a', 'a/b', 'a/b/file']) {
    for (const [how, save] of Object.entries(saves)) {
      it(`on ${watched} sees each save ${how}, and a plain one after`, async () => {
        write({ 'a/b/file': '0' });
        await watch(watched);
        for (const step of [save, save, saves['in place']]) {
          await Promise.resolve(step(String(performance.now())));
          await changed();
        }
      });
    }
  }

  it('sees a path that did not exist', async () => {
    await watch('x/y/z');
    for (const text of ['1', '2']) {
      write({ 'x/y/z/file': text });
      await changed();
    }
  });

  for (const watched of ['map', 'map/file']) {
    it(`on ${watched} sees each swap of a ConfigMap link`, async () => {
      write({ 'map/..0/file': '0', 'map/..1/file': '1', 'map/..2/file': '2' });
      link('..0', 'map/..data');
      link('..data/file', 'map/file');
      await watch(watched);
      for (const version of ['..1', '..2']) {
        link(version, 'map/..data');
        await changed();
      }
    });
  }

  it('is not starved by constant churn', async () => {
    write({ 'a/file': '' });
    await watch('a');
    const churn = setInterval(() => write({ 'a/file': String(performance.now()) }), 5);
    await changed()
      .then(changed)
      .finally(() => clearInterval(churn));
  });

  it('skips node_modules in a folder, unless a path in it is watched itself', async () => {
    write({ 'a/node_modules/p/deep/file': '', 'a/node_modules/q/file': '', 'a/.git/file': '' });
    await watch('a', 'a/node_modules/p');
    write({ 'a/node_modules/q/file': '1', 'a/.git/file': '1' });
    await assert.rejects(once(events, 'change', { signal: AbortSignal.timeout(300) }));
    write({ 'a/node_modules/p/deep/file': '1' });
    await changed();
  });

  it('takes a new set, and may be closed while it starts', async () => {
    write({ 'a/file': '', 'b/file': '' });
    await watch('a');
    await watch('b');
    write({ 'b/file': '1' });
    await changed();
    await Promise.all([watcher.watch([path('a')]), watcher.close()]);
  });
});
