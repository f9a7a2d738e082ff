import { ask } from '../support/processes.js';
import { judge } from './flatness.js';
import { startJobs, startRooms } from './rooms-and-jobs.js';
import { openStage } from './stage.js';
import { startTraffic } from './traffic.js';
import { startTrouble } from './trouble.js';

/** Runs a soak. It has passed if the report's `failures` is empty. */
export async function runSoak({ seconds, sampleCount = 45, plant, onSample }) {
  const stage = await openStage(plant);
  const samples = [];
  try {
    const closeLedger = await startTraffic(stage);
    await startRooms(stage);
    await startJobs(stage);
    const release = await startTrouble(stage);
    const began = performance.now();
    const elapsed = () => (performance.now() - began) / 1000;
    while (samples.length < sampleCount) {
      await stage.pause(Math.max(0, ((samples.length + 1) * seconds) / sampleCount - elapsed()) * 1000);
      samples.push({ ...(await ask(stage.server, 'sample')), seconds: elapsed() });
      onSample?.(samples.at(-1));
    }
    await stage.quiet();
    await release();
    await closeLedger();
  } finally {
    await stage.close();
  }

  const { rounds, surprises, ledger, server } = stage;
  const verdicts = judge(samples);
  const { counts, lost } = ledger.balance();
  const isUnplanned = ({ level, msg }) => level >= 50 && !msg.startsWith('reflexes not reloaded');
  for (const { msg } of server.logs.filter(isUnplanned)) stage.surprise(`the server logged: ${msg}`);
  const failures = [
    ...verdicts.filter(({ flat }) => !flat).map(({ name }) => `${name} is not flat`),
    ...(lost.length > 0 ? [`${lost.length} confirmed and not accounted for: ${lost.slice(0, 5).join(', ')}`] : []),
    ...Object.keys(rounds)
      .filter((activity) => rounds[activity] === 0)
      .map((activity) => `never done: ${activity}`),
    ...[...surprises].map(([what, count]) => `${what} (${count} times)`),
  ];
  return { samples, verdicts, counts: { ...counts, lost: lost.length }, rounds, failures };
}
