import assert from 'node:assert/strict';
import { join } from 'node:path';
import { httpUrl } from '../observe/support.js';
import { usePolicyRig } from '../shipped/policy-rig.js';
import { launchChromium } from '../support/playwright.js';
import { eventually } from '../support/rig.js';

export const MARKUP = '<img src=x><b id=injected>';

/** Those of the running test. */
export let rig, page;

export function useConsole() {
  let browser, context, errors;
  before(async function () {
    browser = await launchChromium(this);
    context = await browser.newContext({ ignoreHTTPSErrors: true });
  });
  after(() => browser?.close());
  beforeEach(async () => {
    errors = [];
    page = await context.newPage();
    page.on('pageerror', (error) => errors.push(error));
    page.on('console', (line) => /Content Security|Trusted/.test(line.text()) && errors.push(line.text()));
  });
  afterEach(async () => {
    const injected = await page.locator('#injected').count();
    await page.close();
    assert.deepEqual([errors, injected], [[], 0]);
  });
  rig = usePolicyRig('access');
}

export const open = (hash = '', server = rig.main) => page.goto(httpUrl(server, `/console/${hash}`));
export const go = (name) => page.getByRole('link', { name }).first().press('Enter');
export const card = (name) => page.getByRole('region', { name });
export const button = (name, within = page) => within.getByRole('button', { name, exact: true });
export const row = (text) => page.locator('tbody tr').filter({ hasText: text });
export const sees = (text, within = page) => within.getByText(text).first().waitFor();
export const search = (text) => page.getByRole('searchbox').fill(text);

/** Says yes to the next question, and resolves to it. */
export async function agree() {
  const dialog = await page.waitForEvent('dialog');
  await dialog.accept();
  return dialog.message();
}

/** Asserts that nothing is out of view or squeezed, on a desktop and on a phone. `SCREENSHOTS` names a folder for pictures. */
export async function showsAll(name) {
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    const faults = await page.evaluate(() => {
      const all = (selector) => [...document.querySelectorAll(selector)];
      const isSqueezed = (box) => box.textContent.length > 20 && box.clientWidth < 70;
      return [
        ...all('html, .table').filter((box) => box.scrollWidth > box.clientWidth),
        ...all('td, .journey li > div').filter(isSqueezed),
      ].map((box) => box.outerHTML.slice(0, 200));
    });
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${width}.png`), fullPage: true });
    assert.deepEqual(faults, [], `${name} at ${width} px`);
  }
}

/** A receiver whose every message becomes a dead letter, until it is `mended`. */
export async function failing(name, event, options, reason = 'no') {
  const handler = () => service.mended || Promise.reject(new Error(reason));
  const service = await rig.receiver(name, event, { retry: { attempts: 1 }, concurrency: 16, handler }, options);
  return service;
}

export const untilDead = (admin, count) => eventually(async () => (await admin.deadLetters()).length === count);
