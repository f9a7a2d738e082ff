import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { install, useProject, withPorts } from '../examples/support.js';
import { launchChromium } from '../support/playwright.js';
import { root } from '../support/processes.js';
import { pages } from './manual.js';

const PAGE = join('docs/guides/tutorial.md');
const { blocks, prose } = pages.find(({ path }) => path === PAGE);

describe('the tutorial, followed as it is written', () => {
  const cafe = useProject(() => readFileSync(join(root, PAGE), 'utf8'));
  const unused = blocks.filter(({ language }) => language !== 'sh');
  const errors = [];
  let browser, server, kitchen, tabs;

  /** The page's next block that is not a command. */
  function next(language) {
    const block = unused.shift();
    assert.equal(block.language, language);
    return withPorts(block.code, cafe.ports);
  }
  /** Saves that block as the file which its first line names. */
  function save(language) {
    const code = next(language);
    writeFileSync(join(cafe.folder, /^(?:\/\/|<!--) (\S+)/.exec(code)[1]), code);
  }
  function edit(file, change) {
    const path = join(cafe.folder, file);
    writeFileSync(path, change(readFileSync(path, 'utf8')));
  }
  function reloaded() {
    const earlier = new Set(server.logs);
    return server.logged((entry) => !earlier.has(entry) && /reloaded/.test(entry.msg));
  }
  async function openKitchen() {
    kitchen = cafe.start('kitchen.js');
    await kitchen.printed(/is open/);
  }
  async function order(drink) {
    await tabs[0].getByLabel('Drink').fill(drink);
    await tabs[0].getByRole('button').click();
  }
  const shows = (tab, text) => tab.getByText(text, { exact: true }).waitFor();
  /** Waits for a text that the tutorial promises. */
  function sees(text, where = tabs) {
    assert.ok(prose.includes(`\`${text}\``), `the tutorial does not mention ${text}`);
    return Promise.all(where.map((tab) => shows(tab, text)));
  }

  before(async function () {
    browser = await launchChromium(this);
  });
  afterEach(() => assert.deepEqual(errors, []));
  after(() => browser?.close());

  it('starts a server from an empty folder', async () => {
    await cafe.run('npm init');
    await cafe.run('npm pkg set');
    install(cafe.folder);
    await cafe.run('reflexmq init');
    edit('config/server.json', (text) => withPorts(text, cafe.ports));
    server = await cafe.serve('reflexmq serve');
  });

  it('has the worker answer the command line', async () => {
    save('js');
    await openKitchen();
    assert.equal(await cafe.run('reflexmq request'), next('text').trim());
  });

  it("shows the room's history, members and news in two tabs", async () => {
    save('html');
    save('js');
    const url = (await cafe.start('site.js').printed(/^Open /)).msg.slice('Open '.length);
    const context = (await browser.newContext()).on('weberror', (report) => errors.push(report.error()));
    tabs = [await context.newPage(), await context.newPage()];
    for (const tab of tabs) await tab.goto(url);
    await Promise.all([sees('2 watching'), sees('Ready: tea')]);
    await order('coffee');
    await sees('Ready: coffee');
  });

  it('keeps an order while the worker is away', async () => {
    kitchen.child.kill('SIGINT');
    await kitchen.exited;
    await order('cocoa');
    await sees('Ordered: cocoa', [tabs[0]]);
    assert.match(await cafe.run('reflexmq queues'), /kitchen +order +1\b/);
    await openKitchen();
    await sees('Ready: cocoa');
  });

  it("runs the reader's reflex, and then its next version", async () => {
    save('ts');
    save('jsonc');
    await reloaded();
    await order('latte');
    await sees('Sorry, we are out of latte', [tabs[0]]);

    const [, before, after] = /^-(.*)\n\+(.*)\n$/.exec(next('diff'));
    edit('reflexes/sold-out.ts', (code) => code.replace(before, after));
    await reloaded();
    await order('latte');
    await shows(tabs[1], 'Ready: latte');
  });

  it('runs the schedule', async () => {
    save('jsonc');
    await reloaded();
    await cafe.run('schedules run');
    await sees('Ready: espresso');
  });

  it('has had every file and command used, but for the install', () => {
    assert.deepEqual(unused, []);
    assert.match(cafe.untried().join('\n'), /^npm install .*$/);
  });
});
