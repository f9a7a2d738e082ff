import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { encode } from '../../dist/sdk/protocol/encode.js';
import { errorCodes } from '../../dist/sdk/protocol/errors.js';
import { Kind } from '../../dist/sdk/protocol/frames.js';
import { operations } from '../../dist/server/operations/table.js';
import { root } from '../support/processes.js';

const read = (...path) => readFileSync(join(root, ...path), 'utf8');
const quoted = (text) => [...text.matchAll(/`([\w?]+)`/g)].map(([, word]) => word);

/** The cells of the tables whose first heading is `heading`. */
function rowsOf(page, heading) {
  const tables = page.split('\n\n').filter((block) => new RegExp(`^\\| ${heading} +\\|`).test(block));
  const lines = tables.flatMap((table) => table.trim().split('\n').slice(2));
  return lines.map((line) =>
    line
      .split('|')
      .slice(1, -1)
      .map((cell) => cell.trim()),
  );
}

describe('docs/reference/protocol.md', () => {
  const page = read('docs/reference/protocol.md');

  it('lists every operation with its parameters', () => {
    const rows = rowsOf(page, 'Operation');
    assert.deepEqual(rows.flatMap(([name]) => quoted(name)).toSorted(), Object.keys(operations).toSorted());
    const sending = rowsOf(page, 'Part').flatMap(([, fields]) => quoted(fields));
    for (const [cell, listed] of rows) {
      const { properties, required } = operations[quoted(cell)[0]].params;
      const fields = Object.keys(properties).map((field) => (required.includes(field) ? field : `${field}?`));
      if (listed.includes('#sending')) for (const field of fields) assert.ok(sending.includes(field), field);
      else assert.deepEqual(quoted(listed), fields);
    }
  });

  it('lists every notice and record', () => {
    const [notices] = /interface Notices \{[^]*?\n\}/.exec(read('sdk/protocol/operations.ts'));
    assert.deepEqual(
      rowsOf(page, 'Notice').flatMap(([name]) => quoted(name)),
      notices.match(/(?<=^ {2})\w+(?=:)/gm),
    );
    assert.deepEqual(Object.fromEntries(rowsOf(page, 'Kind').map(([kind, name]) => [name, Number(kind)])), Kind);
  });

  it('shows the bytes that the SDK writes', () => {
    const [, json, hex] = /`(\{.*\})` can be `(.*)`/.exec(page);
    assert.equal(Buffer.from(encode(JSON.parse(json)).toBytes()).toString('hex'), hex.replaceAll(' ', ''));
  });
});

describe('docs/reference/errors.md', () => {
  it('lists every code, and whether it is retryable', () => {
    const listed = rowsOf(read('docs/reference/errors.md'), 'Code').map(([code, retry]) => [
      quoted(code)[0],
      retry === 'yes',
    ]);
    assert.deepEqual(Object.fromEntries(listed), errorCodes);
  });

  it('lacks no code that the source raises, and has none that it does not', () => {
    const raised = ['sdk', 'server']
      .flatMap((folder) => readdirSync(join(root, folder), { recursive: true }).map((name) => join(folder, name)))
      .filter((file) => file.endsWith('.ts'))
      .map((file) => read(file))
      .join('\n');
    for (const [, code] of raised.matchAll(/(?:failure|ReflexError)\(\s*'(\w+)'/g)) assert.ok(code in errorCodes, code);
    for (const code of Object.keys(errorCodes)) assert.ok(raised.includes(`'${code}'`), code);
  });
});
