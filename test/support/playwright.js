import { chromium } from 'playwright-core';
import { needProgram } from './rig.js';

const FLAGS = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server', '--disable-gpu'];

/** A Chromium in which no host name exists. Skips the suite if none is installed. */
export function launchChromium(suite) {
  const executablePath = needProgram(suite, 'chromium', 'chromium-browser', 'google-chrome');
  return chromium.launch({ executablePath, args: FLAGS });
}
