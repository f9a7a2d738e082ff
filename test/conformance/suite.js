// Runs files in the format of the JSON Schema Test Suite against a server.
import { readdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { connect } from 'reflexmq';

/** What the reason for a refusal must name. The first that fits counts. */
const keywords = [
  ['$dynamicRef', /\$dynamicRef/],
  ['unevaluatedItems', /unevaluatedItems/],
  ['__proto__', /__proto__/],
  ['$schema', /\$schema/],
  ['$ref', /\$ref/],
  ['pattern', /the pattern/],
];

const DRAFT_7 = 'http://json-schema.org/draft-07/schema#';

export const isDraft7 = (folder) => basename(folder) === 'draft7';

/** Resolves to `{ right, refused, wrong }`: a count, counts by keyword, and a line for each wrong case. */
export async function runSuite(folder, servers) {
  const score = { right: 0, refused: new Map(), wrong: [] };
  const sender = await connect({ servers });
  try {
    for (const file of (await readdir(folder)).filter((name) => name.endsWith('.json')).sort()) {
      const groups = JSON.parse(await readFile(join(folder, file), 'utf8'));
      for (const [index, group] of groups.entries()) {
        // The suite leaves the draft to the folder's name.
        if (isDraft7(folder) && typeof group.schema === 'object') group.schema.$schema ??= DRAFT_7;
        await runGroup(group, `${file}-${index}`, servers, sender, score);
      }
    }
  } finally {
    await sender.close();
  }
  return score;
}

async function runGroup({ description, schema, tests }, name, servers, sender, score) {
  const fail = (test, what) => score.wrong.push(`${name}: ${description}: ${test.description}: ${what}`);
  let service;
  try {
    const events = { check: { schema, assertFormats: false, handler: (body) => ({ body }) } };
    service = await connect({ servers, name, events });
  } catch ({ code, message }) {
    const refusal = code === 'INVALID_ARGUMENT' || code === 'TOO_LARGE';
    const [keyword] = (refusal && keywords.find(([, sign]) => sign.test(message))) || [];
    if (keyword) score.refused.set(keyword, (score.refused.get(keyword) ?? 0) + tests.length);
    else for (const test of tests) fail(test, `refused with no keyword named: ${code}: ${message}`);
    return;
  }
  for (const test of tests) {
    const verdict = await sender.request(name, 'check', test.data).then(
      ({ body }) => (isDeepStrictEqual(body, JSON.parse(JSON.stringify(test.data))) ? 'valid' : 'changed'),
      // A check that gave up is no verdict.
      ({ code, message }) => (code === 'INVALID_BODY' && !message.includes('cannot be checked') ? 'invalid' : message),
    );
    if (verdict === (test.valid ? 'valid' : 'invalid')) score.right++;
    else fail(test, verdict);
  }
  await service.close();
}
