// The tests of a lone server that cannot apply to a cluster, by the start of their titles.

const anyLayout = {
  'it reads the files of the embedded store, or its commits': [
    'transforms what is stored, and reads it after a restart',
    'writes in the clear with no current key',
    'drops a key that nothing needs while a commit is under way',
    'stores mail small and unreadable, and so does a backup',
    'keeps a straggler whole when its row is compacted',
    'gets the reply of a job from its worker again',
  ],
  'it works on the insides of the one partition that a lone server has': [
    'makes the default time limits an hour',
    'makes its default timeoutMs an hour',
    'can be redriven after their address was forgotten',
  ],
  'a server that sleeps past its lease loses its partitions': [
    'counts a sleep towards delays and ttlMs',
    'runs a time that summer time skips',
  ],
  'a server of a cluster needs a port': ["takes its events' settings from the pool, and needs no port"],
  'a refusal outlives a restart only where its own partition has stored later mail of that sender': [
    'gives a resend its first outcome',
  ],
};

const linked = {
  "a reflex's setup, state and counters are each server's own": [
    'is still alive after recovery has called it',
    'runs by its roles, if enabled',
    'can neither refuse nor delay, and see only what their entry matches',
    'asks authorize about each operation, but never about an acknowledgement',
  ],
  'only a server that owns the mail knows which codecs it needs': ['cannot be dropped while stored mail needs it'],
};

export function reasonToSkip(title, layout) {
  const reasons = Object.entries({ ...anyLayout, ...(layout === 'linked' && linked) });
  return reasons.find(([, titles]) => titles.some((start) => title.startsWith(start)))?.[0];
}
