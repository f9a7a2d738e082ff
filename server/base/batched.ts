const MAX_BATCH = 1000;

/** Makes one call of `readAll` serve all who ask in the same turn of the event loop. It gives each value in its key's place. */
export function batched<K, V>(readAll: (keys: K[]) => Promise<V[]>): (key: K) => Promise<V> {
  let open: { keys: K[]; values: Promise<V[]> } | undefined;

  async function run(keys: K[]): Promise<V[]> {
    await new Promise(setImmediate);
    if (open?.keys === keys) open = undefined;
    return readAll(keys);
  }

  return async (key) => {
    if (open === undefined || open.keys.length === MAX_BATCH) {
      const keys: K[] = [];
      open = { keys, values: run(keys) };
    }
    const at = open.keys.push(key) - 1;
    return (await open.values)[at]!;
  };
}
