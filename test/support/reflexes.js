import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { Arrivals, gate, useRig } from './rig.js';
import { useScratch } from './scratch.js';

/** The source of a reflex, given the body of its `setup`, in which the whole context is in scope by name. */
export const reflexOf = (setup) => `import { defineReflex, prepareChoice } from 'reflexmq/reflex';
export default defineReflex({ async setup(context) { const { options, log, state, storage, metrics, signal, send, request, broadcast, services, disconnect } = context;
${setup}
} });`;

/**
 * A rig whose servers run reflexes from a scratch folder, which has no node_modules near it. In this process, a
 * reflex's `probe.note(value)` arrives in `rig.notes`, and its `probe.gate(name)` is `rig.gate(name)`.
 */
export function useReflexRig() {
  const rig = useRig();
  const scratch = useScratch();
  const list = (entries) => JSON.stringify({ reflexes: entries.map((entry) => (entry.use ? entry : { use: entry })) });

  beforeEach(() => {
    const gates = new Map();
    const notes = new Arrivals();
    const named = (name) => gates.get(name) ?? gates.set(name, gate()).get(name);
    Object.assign(rig, { notes, gate: named });
    globalThis.probe = { note: notes.push, gate: named };
  });
  afterEach(() => delete globalThis.probe);

  return Object.assign(rig, {
    scratch,

    /** `reflexes` maps names to the bodies of their `setup`. `entries` default to those names. */
    write(reflexes, entries = Object.keys(reflexes)) {
      const files = Object.entries(reflexes).map(([name, setup]) => [`reflexes/${name}.ts`, reflexOf(setup)]);
      for (const [file, content] of [...files, ['config/reflexes.json', list(entries)]]) rig.save(file, content);
    },

    serve(reflexes, entries, options) {
      rig.write(reflexes, entries);
      return rig.server({ config: scratch.path('config'), ...options });
    },

    /** The same as `reflexmq serve`, in a process of its own. */
    serveApart(reflexes, entries, options) {
      rig.write(reflexes, entries);
      return rig.process({ config: scratch.path('config'), ...options });
    },

    /** Closes the first server and starts another on its store and port. */
    async restart() {
      const { data, port } = rig.main;
      await rig.main.close();
      rig.main = undefined;
      return rig.server({ config: scratch.path('config'), data, port });
    },

    /** Replaces a file as editors do, by renaming another over it. */
    save(file, content) {
      mkdirSync(dirname(scratch.path(file)), { recursive: true });
      writeFileSync(scratch.path('saving'), content);
      renameSync(scratch.path('saving'), scratch.path(file));
    },

    /** Writes the reflexes and resolves once the first server has reloaded, or failed to. */
    async change(reflexes, entries) {
      rig.write(reflexes, entries);
      await rig.main.reload();
    },
  });
}

export const upTo = (count) => Array.from({ length: count }, (_, index) => index);
export const bodiesOf = (messages) => messages.map(({ body }) => body);
