// Loaded into mocha by `npm run coverage`. Rigs end their servers with SIGKILL, which would lose what those have counted.
import { starters } from './rig.js';

const SAVE_AND_DIE = `data:text/javascript,import { takeCoverage } from 'node:v8';
  process.on('SIGALRM', () => { takeCoverage(); process.kill(process.pid, 'SIGKILL'); });`;

const { startServer } = starters;
starters.startServer = async ({ nodeArgs = [], ...options } = {}) => {
  const server = await startServer({ ...options, nodeArgs: [...nodeArgs, '--import', SAVE_AND_DIE] });
  function kill() {
    server.child.kill('SIGALRM');
    // A server that is paused or stuck in a loop does not act on that.
    const timer = setTimeout(() => void server.kill(), 5000);
    return server.exited.finally(() => clearTimeout(timer));
  }
  return { ...server, kill };
};
