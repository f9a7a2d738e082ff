// Paged mail, a page at a time. The rows of `runs`, `ids` and `times` are not copied, but made from the pages.
import { parsePageKey, type RunRecord } from '../core/model/paged-run.js';
import { emptyRun, indexRowsOf, kindOf, pageKeyOf, withPage } from '../core/paging/page-index.js';
import type { EnvelopesRecord } from '../core/persistence/records.js';
import type { Copier } from './copier.js';
import { entryOf, envelopesIn, type Letter, lettersIn, rowOf, segmentsOf } from './mail.js';
import type { Row, StoredPartition } from './stored-partition.js';

export interface Page {
  run: string;
  record: EnvelopesRecord;
  letters: Letter[];
  bodies: Row;
}

export async function* pagesOf(part: StoredPartition): AsyncGenerator<Page> {
  for await (const rows of part.batches('pages')) {
    for await (const [{ row }, bodies] of part.bodies(segmentsOf(rows))) {
      const record = envelopesIn(row);
      yield { run: parsePageKey(row.key).run, record, letters: lettersIn(record), bodies };
    }
  }
}

/** Writes pages into the partitions of a target, with all the rows that lead to them. */
export class PageWriter {
  /** By partition and id. */
  readonly #runs = new Map<number, Map<string, RunRecord>>();

  constructor(readonly copier: Copier) {}

  async put(partition: number, run: string, record: EnvelopesRecord, bodies: Row): Promise<void> {
    const { copier } = this;
    const runs = entryOf(this.#runs, partition, () => new Map<string, RunRecord>());
    const total = runs.get(run) ?? emptyRun(kindOf(record), record.routes[0]!);
    const key = pageKeyOf(run, total.kind, bodies.key, record);
    runs.set(run, withPage(total, key, record));
    await copier.put([partition], 'bodies', bodies);
    await copier.put([partition], 'pages', rowOf(key, record));
    for (const [table, row, pointer] of indexRowsOf(key, record))
      await copier.put([partition], table, rowOf(row, pointer));
  }

  async finish(): Promise<void> {
    for (const [partition, runs] of this.#runs)
      for (const [id, record] of runs) await this.copier.put([partition], 'runs', rowOf(id, record));
  }
}
