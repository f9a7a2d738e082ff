// What the manual promises, judged from what workers and senders see. It knows no queue, and predicts no delivery.
import { matchesProfile } from '../../dist/sdk/protocol/profile.js';
import { matchCovers } from '../../dist/server/config/match.js';

const PULL_WINDOW = 16_384;

export const isSkipped = (mail, worker) => mail.skips === worker.number % 3;
export const isCandidate = (worker, { to, event, kind }) =>
  matchesProfile(to, { id: worker.id, name: worker.name, type: worker.traits.type }) &&
  worker.traits[event] !== undefined &&
  (worker.traits[event].schema?.includes(kind) ?? true);

const takesMail = ({ connected, closing, paused, traits }) => connected && !closing && !paused && traits.active;
/** An event that is declared anew with another schema starts with all of its `concurrency` free. */
const heldOf = ({ held, declared }, event) => held.filter(({ under }) => under === declared[event]).length;

export class Model {
  /** Each has `held` mail with its tags, `kept` mail that it ran when it lost its link, and waiting `gets`. */
  workers = [];
  /** By `seq`. */
  mail = new Map();
  /** In the order accepted. */
  accepted = [];
  quotas = [];
  /** Kept, not thrown, since the dispatcher would catch them. */
  broken = [];

  constructor(isHeldUp, hasAsyncHook) {
    Object.assign(this, { isHeldUp, hasAsyncHook });
  }

  expect(holds, promise) {
    if (!holds) this.broken.push(promise);
  }

  delivered(worker, mail, tag) {
    const expect = (holds, what) => this.expect(holds, `message ${mail.seq} went to ${worker.id} ${what}`);
    // A process that is back is given again what it was running, whatever has changed.
    if (worker.kept.includes(mail)) worker.kept = worker.kept.filter((one) => one !== mail);
    else this.#checkStart(worker, mail, expect);
    worker.held.push({ mail, tag, under: worker.declared[mail.event] });
  }

  /** Whether the worker could start the message now, as far as the message and the worker go. */
  couldTake(worker, mail) {
    const { event } = mail;
    if (!takesMail(worker) || !isCandidate(worker, mail) || isSkipped(mail, worker)) return false;
    const { pull, concurrency } = worker.traits[event];
    const hasRoom = pull ? worker.gets.some((wants) => wants(mail)) : heldOf(worker, event) < concurrency;
    return hasRoom && !this.#has(worker, mail) && this.#fitsQuotas(worker, event);
  }

  #checkStart(worker, mail, expect) {
    const { event } = mail;
    expect(takesMail(worker), 'while it took no mail');
    expect(!isSkipped(mail, worker), 'though onDeliver skips it');
    // A broadcast's copy and a session stay with a service whose profile changes.
    const to = mail.copies === 'all' || mail.session ? {} : mail.to;
    if (!isCandidate(worker, { ...mail, to })) return expect(false, 'which is no candidate');
    const { pull, concurrency } = worker.traits[event];
    expect(!this.#has(worker, mail), 'twice');
    const holders = this.workers.filter((one) => this.#holds(one, mail)).length;
    expect(mail.isSeed || holders + mail.ended < mail.count, 'as one copy too many');
    expect(pull || heldOf(worker, event) < concurrency + (worker.prefetch[event] ?? 0), 'beyond its concurrency');
    expect(mail.predatesQuotas || this.#fitsQuotas(worker, event), 'beyond a quota');
    if (mail.session !== undefined) expect((mail.session.instance ??= worker) === worker, 'outside its session');
    this.#checkOrderKey(mail, expect);
    if (!pull) this.#checkOrder(worker, mail, expect);
    expect(
      mail.chosen.size === 0 || mail.chosen.has(worker.id) || mail.mayBeOvertaken || mail.copies !== 1,
      'against the choice',
    );
    if (!this.#knowsWhoIsFree) return;
    this.#checkPriority(worker, mail, expect);
    this.#checkBest(worker, mail, expect);
  }

  #holds = ({ held, kept }, mail) => kept.includes(mail) || held.some((one) => one.mail === mail);
  #has = (worker, mail) => this.#holds(worker, mail) || mail.finishedBy.has(worker);

  #fitsQuotas({ name }, event) {
    return this.quotas.every(({ match, concurrency = Infinity }) => {
      const running = this.workers.flatMap((one) =>
        [...one.kept, ...one.held.map(({ mail }) => mail)].filter((mail) => matchCovers(match, one.name, mail.event)),
      );
      return !matchCovers(match, name, event) || running.length < concurrency;
    });
  }

  #checkOrderKey(mail, expect) {
    if (mail.lock === undefined) return;
    const first = this.accepted.find(({ lock, isOpen }) => lock === mail.lock && isOpen());
    expect(first === mail, `before the end of message ${first?.seq}, which has its orderKey`);
  }

  /** First attempts of one event from one sender, at one priority, start in the order sent. */
  #checkOrder(worker, mail, expect) {
    const stream = `${mail.sender} ${mail.event} ${mail.priority}`;
    const last = worker.started.get(stream) ?? 0;
    expect(mail.mayBeOvertaken || last < mail.seq, `after message ${last}`);
    worker.started.set(stream, Math.max(last, mail.seq));
  }

  /** Of the plain mail that it could take, a worker gets the highest priority, and then the oldest. */
  #checkPriority(worker, mail, expect) {
    const isPlain = (one) => one.copies === 1 && !one.orderKey && !one.session && one.chosen.size === 0;
    const isAhead = (one) => one.priority > mail.priority || (one.priority === mail.priority && one.seq < mail.seq);
    const waits = (one) => one.isOpen() && !this.workers.some((other) => this.#holds(other, one));
    const passed = this.accepted.find(
      (one) => isAhead(one) && isPlain(one) && this.couldTake(worker, one) && waits(one),
    );
    expect(passed === undefined || mail.chosen.size > 0, `ahead of message ${passed?.seq}`);
  }

  /** The service with the highest priority gets a limited copy, and then the least loaded. */
  #checkBest(worker, mail, expect) {
    if (mail.copies === 'all' || mail.session || mail.chosen.size > 0 || mail.isCutShort) return;
    const loadOf = (one) => {
      const { pull, concurrency } = one.traits[mail.event];
      return heldOf(one, mail.event) / (pull ? PULL_WINDOW : concurrency);
    };
    const lead = (one) => one.traits.priority - worker.traits.priority || loadOf(worker) - loadOf(one);
    const better = this.workers.find((one) => this.couldTake(one, mail) && lead(one) > 0 && !this.isHeldUp(one.id));
    expect(better === undefined, `though ${better?.id} was better`);
  }

  /** Loads change while a hook thinks, and the model does not know what a capacity or a prefetch holds back. */
  get #knowsWhoIsFree() {
    const readsAhead = (one) =>
      one.held.some(
        ({ under }) => !under.pull && one.held.filter((other) => other.under === under).length > under.concurrency,
      );
    return !this.hasAsyncHook && this.quotas.every(({ capacity }) => !capacity) && !this.workers.some(readsAhead);
  }
}
