// npm run conformance -- FOLDER, where FOLDER holds the draft 2020-12 or draft-07 files of the JSON Schema Test Suite.
import { statSync } from 'node:fs';
import { startServer } from '../support/processes.js';
import { isDraft7, runSuite } from './suite.js';

const [folder] = process.argv.slice(2);
if (!folder || !statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
  console.error(
    'Usage: npm run conformance -- FOLDER\nFOLDER is tests/draft2020-12 or tests/draft7 of the JSON Schema Test Suite.',
  );
  process.exit(2);
}

const LEAST_RIGHT = isDraft7(folder) ? 380 : 1100;

const server = await startServer();
const { right, refused, wrong } = await runSuite(folder, server.url).finally(() => server.kill());

const row = (label, count) => console.log(`${label.padEnd(20)}${String(count).padStart(5)}`);
row('right', right);
row(
  'refused',
  [...refused.values()].reduce((sum, count) => sum + count, 0),
);
for (const [keyword, count] of [...refused].sort(([, a], [, b]) => b - a)) row(`  ${keyword}`, count);
row('wrong', wrong.length);
for (const line of wrong) console.log(' ', line);

if (wrong.length > 0 || right < LEAST_RIGHT) {
  console.error(`Failed: none may be wrong, and at least ${LEAST_RIGHT} must be right.`);
  process.exitCode = 1;
}
