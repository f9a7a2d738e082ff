// Checks the runs of a partition that is at rest against the rows that it has on disk.
import { indexRowsOf } from '../../dist/server/core/paging/page-index.js';
import { OVERHEAD_BYTES } from '../../dist/server/core/model/segment.js';
import { decodeEnvelopes } from '../../dist/server/core/persistence/records.js';
import { sum } from './counts.js';

/** Two pictures that should be equal: what memory and the indexes say, and what follows from the pages themselves. */
export async function comparePages({ committer, runs }) {
  await committer.flush();
  const rowsOf = async (table) => {
    const rows = [];
    await committer.journal.load(table, (key, value) => rows.push([key, Uint8Array.from(value)]));
    return rows.filter(([key]) => !key.startsWith('results'));
  };
  const truth = { runs: {}, rows: [] };
  for (const [key, value] of await rowsOf('pages')) {
    const record = decodeEnvelopes(value);
    const run = (truth.runs[key.split('/')[0]] ??= { first: key, copies: 0, bytes: 0 });
    run.copies += sum(record.messages, (message) => message[6]?.copies?.length ?? 1);
    run.bytes += sum(record.messages, (message) => message[5] + OVERHEAD_BYTES);
    truth.rows.push(...indexRowsOf(key, record).map(([table, row]) => `${table} ${row}`));
  }
  truth.rows.push(...Object.keys(truth.runs).map((id) => `runs ${id}`));

  const said = { runs: {}, rows: [] };
  for (const [id, { record }] of runs.byId)
    said.runs[id] = { first: record.first, copies: record.copies, bytes: record.bytes };
  for (const table of ['ids', 'times', 'runs'])
    said.rows.push(...(await rowsOf(table)).map(([key]) => `${table} ${key}`));
  for (const { rows } of [said, truth]) rows.sort((a, b) => a.localeCompare(b));
  return [said, truth];
}
