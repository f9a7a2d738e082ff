// Where order is promised: first attempts from one sender process, of one event, through one server.
// Events are judged apart because a busy one does not hold up the others, and order keys for the same reason.
import { receivers, servers, SILENCE_LIMIT_MS } from './cast.js';

/** Those for which receivers compete. */
const SHARED_EVENTS = new Set(['job', 'report', 'vote']);
const workers = new Set(receivers.filter(({ event }) => SHARED_EVENTS.has(event)).map(({ party }) => party));
const serverNames = new Set(servers.map(({ name }) => name));
// How far apart the two ends of a link may be in learning that it has gone.
export const SLACK_MS = 2 * SILENCE_LIMIT_MS;

/** The spans of time in which a worker may have lost its session, and its mail have gone back to the queue. */
export function findUpsets(records, rivals) {
  const upsets = [];
  const connected = new Set();
  for (const { type, at, until, target, party, part } of records) {
    if (type === 'fault' && (rivals.has(target) || serverNames.has(target) || part))
      upsets.push([at, until + SLACK_MS]);
    if (type === 'handover' || type === 'lapse') upsets.push([at, until + SLACK_MS]);
    if (type !== 'state' || !rivals.has(party)) continue;
    // A busy machine misses heartbeats without any fault of ours.
    if (connected.has(party)) upsets.push([at - SLACK_MS, at + SLACK_MS]);
    connected.add(party);
  }
  return upsets;
}

export class OrderChecker {
  #upsets;
  #highest = new Map();
  #firstStartAt = new Map();

  constructor(records) {
    const amongWorkers = findUpsets(records, workers);
    const amongAll = findUpsets(records, new Set(receivers.map(({ party }) => party)));
    this.#upsets = { job: amongWorkers, report: amongWorkers, vote: amongAll };
  }

  /**
   * Takes every start in order of time, with the earlier starts of the same copy.
   * Returns nothing if it is in order, else `'forbidden'` or the reason why it may be late.
   */
  judge(sent, start, earlier) {
    const stream = `${sent.process} ${sent.event} ${sent.orderKey}`;
    const isLate = (scope, counts) => this.#isLate(`${stream} ${scope}`, sent.n, counts);

    if (sent.orderKey !== undefined) {
      // Holds across workers, restarts and retries. Only a repeat may come late, from a worker that was given up on.
      if (earlier.length > 0) return undefined;
      const [onServer, anywhere] = [isLate(start.server), isLate('')];
      return onServer ? 'forbidden' : anywhere ? 'acrossServers' : undefined;
    }

    if (earlier.some(({ process }) => process === start.process)) return undefined;
    const retried = this.#isRetry(sent, start);
    const inProcess = isLate(`${start.process} ${start.server}`, !retried);
    const onServer = isLate(`${start.party} ${start.server}`);
    const anywhere = isLate(start.party);
    if (inProcess) return retried ? 'retried' : this.#mayHaveReturned(sent, start) ? 'returned' : 'forbidden';
    if (earlier.length > 0) return undefined;
    return onServer ? 'acrossRestarts' : anywhere ? 'acrossServers' : undefined;
  }

  #isLate(scope, n, counts = true) {
    const highest = this.#highest.get(scope) ?? -1;
    if (counts && n > highest) this.#highest.set(scope, n);
    return n < highest;
  }

  /**
   * No handler here fails, so `attempt` is believed only if another process can have held the message: a competitor,
   * or a predecessor. Otherwise a server that counted every cut link as an attempt would be excused all order.
   */
  #isRetry(sent, start) {
    const link = `${start.process} ${start.server}`;
    if (!this.#firstStartAt.has(link)) this.#firstStartAt.set(link, start.at);
    if (start.attempt <= 1) return false;
    if (SHARED_EVENTS.has(sent.event)) return true;
    return start.process !== `${start.party}.1` && sent.at < this.#firstStartAt.get(link);
  }

  /** Mail that a competitor held but never started leaves no trace, so it is enough that it waited through an upset. */
  #mayHaveReturned(sent, start) {
    return this.#upsets[sent.event]?.some(([from, to]) => from <= start.at && to >= sent.at);
  }
}
