// Preloaded into a process, to start it with a wrong system clock and to set that clock while it runs.
const realNow = Date.now;
const isFrozen = process.env.CLOCK_OFFSET_MS === 'frozen';
let offsetMs = isFrozen ? 0 : Number(process.env.CLOCK_OFFSET_MS);

Object.defineProperty(performance, 'timeOrigin', { value: performance.timeOrigin + offsetMs });
Date.now = () => (isFrozen ? 1000 : realNow() + offsetMs);

process.on('message', ({ clockOffsetMs }) => {
  if (clockOffsetMs === undefined) return;
  offsetMs = clockOffsetMs;
  process.send('set');
});
process.channel.unref();
