// Preloaded into a server started with --expose-gc: answers any message with its memory use after a collection.
process.on('message', () => {
  globalThis.gc();
  process.send(process.memoryUsage());
});
// The probe must not keep a server alive that has shut down.
process.channel?.unref();
