// For `node --require`: prints, at exit, the packages that the process has loaded, by import or by require.
const { writeSync } = require('node:fs');
const { Session } = require('node:inspector');

process.on('exit', () => {
  const packages = new Set();
  const session = new Session();
  session.connect();
  session.on('Debugger.scriptParsed', ({ params: { url } }) => {
    const name = /.*\/node_modules\/((@[^/]+\/)?[^/]+)/.exec(url)?.[1];
    if (name) packages.add(name);
  });
  // This reports every script that is loaded already.
  session.post('Debugger.enable');
  writeSync(1, `${JSON.stringify({ packages: [...packages] })}\n`);
});
