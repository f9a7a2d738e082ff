// What another process has used, read from outside so that it is the same for every server.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const TICK_US = 10_000;
const hasProc = process.platform === 'linux';
const ps = (field, pid) => execFileSync('ps', ['-o', `${field}=`, '-p', String(pid)], { encoding: 'utf8' });

/** User and system time of all its threads, in microseconds. */
export function cpuUs(pid) {
  if (!hasProc) {
    const clock = ps('time', pid).split(':');
    return clock.reduce((seconds, part) => seconds * 60 + Number(part), 0) * 1e6;
  }
  const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  // Counted from the end of the program's name, which may hold spaces.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return (Number(fields[11]) + Number(fields[12])) * TICK_US;
}

/** `RssAnon` leaves out the pages of mapped files, which the system takes back when it needs them. */
export function residentKiB(pid, field = 'VmRSS') {
  if (!hasProc) return Number(ps('rss', pid));
  return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
}

/** How long the host of this virtual machine has kept its cores from it, added up. */
export function stolenMs() {
  return hasProc ? (Number(readFileSync('/proc/stat', 'utf8').split(/\s+/)[8]) * TICK_US) / 1000 : 0;
}
