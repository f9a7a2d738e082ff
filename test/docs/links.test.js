import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../support/processes.js';
import { pages } from './manual.js';

/** The anchors that GitHub gives to a page's headings. */
function anchorsOf({ prose }) {
  const slugs = [...prose.matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/\]\(.*?\)|[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const repeats = slugs.slice(0, index).filter((earlier) => earlier === slug).length;
    return repeats ? `${slug}-${repeats}` : slug;
  });
}

function resolves({ from, target }) {
  const [file, anchor] = target.split('#');
  const path = file ? join(from, '..', file) : from;
  const page = pages.find((one) => one.path === path);
  return page && anchor ? anchorsOf(page).includes(anchor) : existsSync(join(root, path));
}

describe('the links of the manual', () => {
  const links = pages.flatMap(({ path, prose }) =>
    [...prose.replace(/`[^`\n]*`/g, '').matchAll(/\]\((?!\w+:)([^)\s]+)/g)].map(([, target]) => ({
      from: path,
      target,
    })),
  );

  it('lead to files and headings that exist', () => {
    assert.ok(links.length > 0);
    assert.deepEqual(
      links.filter((link) => !resolves(link)),
      [],
    );
  });

  it('are checked by a test that notices a wrong one', () => {
    for (const target of ['docs/nothing.md', 'docs/reference/client.md#nothing', '#nothing'])
      assert.equal(resolves({ from: 'README.md', target }), false, target);
  });
});
