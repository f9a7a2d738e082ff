const listenersOf = new WeakMap<AbortSignal, Set<() => void>>();

/** Returns how to stop listening. A signal gets one listener for all, since Node warns of a leak at the eleventh. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersOf.get(signal) ?? new Set();
  listenersOf.set(signal, listeners.add(listener));
  signal.addEventListener('abort', notify);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', notify);
  };
}

function notify(this: AbortSignal): void {
  for (const listener of listenersOf.get(this)!) listener();
}
