// Plays one scenario on a partition and on the model, and audits the partition after each step.
import assert from 'node:assert/strict';
import { audit } from '../audit/audit.js';
import { isCandidate, isSkipped, Model } from './model.js';
import { NEVER_MS, openPartition } from './partition.js';

const EVENTS = ['job', 'note'];
const at = (items, pick) => items[pick % items.length];

function declarationOf({ id, name, traits }) {
  const { priority, type, active, maxSessions } = traits;
  const events = EVENTS.filter((event) => traits[event]).map((event) => {
    const { pull, concurrency, schema } = traits[event];
    const settings = { pull, concurrency, timeoutMs: NEVER_MS, retry: { attempts: 3, backoffMs: 0 } };
    return [event, schema ? { ...settings, schema: { enum: schema } } : settings];
  });
  const status = active ? 'active' : 'inactive';
  return { name, key: id, type, priority, status, maxSessions, events: Object.fromEntries(events) };
}

/** `declared` has the same object for an event until its schema changes, or whether it has a handler. */
function declare(worker, traits) {
  const kindOf = (settings) => `${settings?.pull} ${settings?.schema}`;
  for (const event of EVENTS) {
    const known = worker.declared[event];
    if (kindOf(known) === kindOf(traits[event])) Object.assign(known ?? {}, traits[event]);
    else [worker.declared[event], worker.prefetch[event]] = [traits[event] && { ...traits[event] }, 0];
  }
  worker.traits = traits;
}

/** The oldest `concurrency` of each event, and all that `get` has taken. */
const startedBy = ({ held }) =>
  held.filter(
    ({ under }, index) =>
      under.pull || held.slice(0, index).filter((one) => one.under === under).length < under.concurrency,
  );

/** Resolves to how many deliveries there were. */
export async function play(scenario) {
  const run = new Run(scenario);
  run.partition = await openPartition(run.listeners());
  try {
    run.setQuotas(scenario);
    for (const worker of scenario.workers) run.join({ worker });
    for (const step of scenario.steps.filter(({ is }) => !scenario.omitted.includes(is))) {
      run[step.is](step);
      if (!step.hurries) await run.check();
    }
    await run.finish();
    return run.deliveries;
  } finally {
    await run.partition.close();
  }
}

/** Its methods from `send` on are the steps. */
class Run {
  deliveries = 0;
  /** Each lets an async hook give its answer. */
  #unanswered = [];
  #sessions = new Map();
  #processes = 0;

  constructor({ choose, onDeliver }) {
    this.hooks = { choose, onDeliver };
    this.model = new Model((id) => this.partition.isHeldUp(id), choose === 'async' || onDeliver === 'async');
  }

  listeners() {
    const { model } = this;
    const workerOf = (id) => model.workers.find((worker) => worker.id === id);
    const hook = (mode, answer) => {
      if (mode !== 'async') return mode === 'sync' ? answer : undefined;
      return (seq, more) => {
        model.mail.get(seq).wasOffered = true;
        return new Promise((resolve) => this.#unanswered.push(() => resolve(answer(seq, more))));
      };
    };
    return {
      logged: (line) => model.expect(false, line),
      accepted: (seq) => model.accepted.push(model.mail.get(seq)),
      counted: (seq, count) => Object.assign(model.mail.get(seq), { count }),
      delivered: (id, seq, tag) => {
        this.deliveries++;
        model.delivered(workerOf(id), model.mail.get(seq), tag);
      },
      revoked: (id, seq) => (workerOf(id).kept = workerOf(id).kept.filter((mail) => mail.seq !== seq)),
      settled: (seq, how, reason) => this.#settled(model.mail.get(seq), how, reason),
      choose: hook(this.hooks.choose, (seq, ids) => {
        const { choice, chosen } = model.mail.get(seq);
        const id = choice === undefined ? undefined : at(ids, choice);
        if (id !== undefined) chosen.add(id);
        return id;
      }),
      rejects: hook(this.hooks.onDeliver, (seq, id) => {
        const mail = model.mail.get(seq);
        const skipped = isSkipped(mail, workerOf(id));

        mail.mayBeOvertaken ||= skipped && (this.hooks.onDeliver === 'async' || mail.chosen.size > 0);
        return skipped;
      }),
    };
  }

  #settled(mail, how, reason) {
    const { workers } = this.model;
    mail.ended++;
    mail.isCutShort ||= how !== 'acknowledged';
    if (how === 'acknowledged') mail.acknowledged++;
    if (how === 'cleared')
      this.model.expect(mail.wasCleared || mail.copies === 'all', `message ${mail.seq} was cleared`);
    if (!['NO_ADDRESSEE', 'REJECTED'].includes(reason?.code) || mail.copies !== 1 || mail.session) return;
    const taker = workers.find((one) => !one.isGone && isCandidate(one, mail) && !isSkipped(mail, one));
    this.model.expect(taker === undefined, `message ${mail.seq} failed with ${reason.code}, and ${taker?.id} takes it`);
  }

  async check() {
    await this.partition.rest();
    for (const mail of this.model.accepted) {
      const total = mail.ended + this.partition.owed(mail.seq);
      const isWhole = mail.isCutShort && mail.count > 1 ? total <= mail.count : total === mail.count;
      this.model.expect(isWhole || mail.isSeed, `message ${mail.seq} has ${total} of ${mail.count} copies`);
      this.model.expect(mail.acknowledged === mail.acks, `message ${mail.seq} has not the acknowledgements it got`);
    }
    assert.deepEqual([...this.model.broken, ...audit(this.partition.core)], []);
  }

  /** With every worker back and willing, only mail that nobody takes is left. With that cleared, nothing is. */
  async finish() {
    const { model, partition } = this;
    await this.check();
    this.setQuotas({ quotas: [] });
    for (let pick; (pick = this.#connected.findIndex(({ closing }) => closing)) >= 0;)
      this.leave({ pick, how: 'warm' });
    for (const _ of model.workers) {
      this.comeBack({ pick: 0, isSameProcess: true });
      this.resume({ pick: 0 });
    }
    for (const worker of this.#connected)
      this.#redeclare(worker, { ...worker.traits, active: true, maxSessions: undefined });
    do {
      this.ackAll();
      for (const answer of this.#unanswered.splice(0)) answer();
      for (const worker of this.#connected)
        if (!worker.gets.some((wants) => wants.all))
          this.#get(
            worker,
            {},
            Object.assign(() => true, { all: true }),
          );
      await this.check();
    } while (this.#unanswered.length + this.#held.length > 0);
    for (const worker of this.#connected)
      model.expect(!partition.isHeldUp(worker.id), `${worker.id} is held up for ever`);
    for (const mail of model.accepted.filter(
      (one) => one.isOpen() && one.copies === 1 && !one.orderKey && !one.session,
    ))
      model.expect(!model.workers.some((one) => model.couldTake(one, mail)), `message ${mail.seq} was never delivered`);
    for (const pick of model.accepted.keys()) this.clear({ pick });
    await this.check();
    assert.equal(partition.core.capacity.copies, 0);
  }

  get #connected() {
    return this.model.workers.filter(({ connected }) => connected);
  }

  get #away() {
    return this.model.workers.filter(({ connected, isGone }) => !connected && !isGone);
  }

  get #held() {
    return this.model.workers.flatMap((worker) => worker.held.map((one) => ({ worker, ...one })));
  }

  /** Mail that was meant for one worker follows what another has started, if it passes to that. */
  #disturb({ isSchemaNew = false } = {}) {
    for (const mail of this.model.mail.values())
      mail.mayBeOvertaken ||= isSchemaNew || mail.chosen.size > 0 || this.hooks.onDeliver === 'async';
  }

  #release(worker, which = () => true) {
    const released = worker.held.filter(which);
    worker.held = worker.held.filter((one) => !released.includes(one));
    for (const { mail } of released) mail.mayBeOvertaken = true;
  }

  send({ mail: { times, ...given } }) {
    for (let left = times; left > 0; left--) this.#send(given);
  }

  #send(given) {
    const { model, partition } = this;
    const { sender, event, delivery, copies, priority, kind, orderKey } = given;
    const seq = model.mail.size + 1;
    const to = typeof given.to === 'number' ? { id: at(model.workers, given.to).id } : { ...given.to };
    const sticky = copies === 1 ? given.sticky : undefined;
    const sessionKey = `${sticky} ${JSON.stringify(to)}`;
    if (sticky && !this.#sessions.has(sessionKey)) this.#sessions.set(sessionKey, {});
    const isSeed = copies === 'all' && delivery === 'persistent';
    const mail = { ...given, seq, to, isSeed, count: 1, ended: 0, acks: 0, acknowledged: 0 };
    Object.assign(mail, {
      skips: this.hooks.onDeliver === 'none' ? undefined : given.skips,
      session: this.#sessions.get(sessionKey),
      lock: orderKey && copies !== 'all' ? `${orderKey} ${JSON.stringify(to)}` : undefined,
      mayBeOvertaken:
        orderKey !== undefined || sticky !== undefined || isSeed || model.quotas.some((one) => one.capacity),
      isOpen: () => partition.owed(seq) > 0,
      finishedBy: new Set(),
      chosen: new Set(),
    });
    model.mail.set(seq, mail);
    const params = { verb: 'send', to, event, delivery, copies, priority };
    mail.id = partition.send(sender, seq, params, kind, { headers: { kind }, orderKey, sticky });
  }

  ack({ pick }) {
    const { worker, mail, tag } = at(this.#held, pick) ?? {};
    if (worker === undefined) return;
    worker.held = worker.held.filter((one) => one.tag !== tag);
    mail.finishedBy.add(worker);
    mail.acks++;
    this.partition.ack(worker.id, tag);
  }

  ackAll() {
    for (let left = this.#held.length; left > 0; left--) this.ack({ pick: 0 });
  }

  nack({ pick, retryable }) {
    const { worker, tag } = at(this.#held, pick) ?? {};
    if (worker === undefined) return;
    this.#release(worker, (one) => one.tag === tag);
    this.partition.nack(worker.id, tag, retryable);
  }

  get({ pick, by, value }) {
    const pullers = this.#connected.filter(({ traits }) => EVENTS.some((event) => traits[event]?.pull));
    const { id = 'none.1', seq } = at([...this.model.mail.values()].slice(-8), value) ?? {};
    const [match, wants] = {
      any: [{}, () => true],
      kind: [{ headers: { kind: value % 3 } }, ({ kind }) => kind === value % 3],
      event: [{ event: at(EVENTS, value) }, ({ event }) => event === at(EVENTS, value)],
      sender: [{ from: { id: 't' } }, ({ sender }) => sender === 't'],
      id: [{ id }, (mail) => mail.seq === seq],
    }[by];
    if (pullers.length > 0) this.#get(at(pullers, pick), match, wants);
  }

  #get(worker, match, wants) {
    worker.gets.push(wants);
    this.partition.get(worker.id, match, (seq) => {
      this.model.expect(wants(this.model.mail.get(seq)), `message ${seq} does not match ${JSON.stringify(match)}`);
      worker.gets.splice(worker.gets.indexOf(wants), 1);
    });
  }

  answer({ pick }) {
    this.#unanswered.splice(pick % this.#unanswered.length, 1)[0]?.();
  }

  clear({ pick }) {
    const mail = at(this.model.accepted, pick);
    if (mail === undefined) return;
    mail.wasCleared = true;
    this.partition.clear(mail.seq);
  }

  join({ worker: { name, traits } }) {
    const number = this.model.workers.length;
    const worker = {
      id: `w${number}`,
      number,
      name,
      held: [],
      kept: [],
      declared: {},
      prefetch: {},
      started: new Map(),
    };
    declare(worker, traits);
    this.model.workers.push(worker);
    this.#connect(worker, false);
  }

  #connect(worker, isSameProcess) {
    if (!isSameProcess) Object.assign(worker, { process: `p${++this.#processes}`, kept: [] });
    Object.assign(worker, { connected: true, closing: false, gets: [], prefetch: {} });
    this.partition.join(worker.id, declarationOf(worker), worker.process);
  }

  beginClosing({ pick }) {
    const worker = at(this.#connected, pick);
    if (worker === undefined) return;
    this.#disturb();
    Object.assign(worker, { closing: true, gets: [] });
    this.partition.beginClosing(worker.id);
  }

  leave({ pick, how }) {
    const worker = at(this.#connected, pick);
    if (worker === undefined) return;
    this.#disturb();
    const running = startedBy(worker).map(({ mail }) => mail);
    this.#release(worker);
    Object.assign(worker, {
      connected: false,
      isGone: how === 'failure',
      kept: how === 'link' ? [...worker.kept, ...running] : [],
    });
    if (how === 'link') this.partition.loseLink(worker.id);
    else this.partition.leave(worker.id, how);
  }

  comeBack({ pick, isSameProcess }) {
    const worker = at(this.#away, pick);
    if (worker !== undefined) this.#connect(worker, isSameProcess);
  }

  endGrace({ pick }) {
    const worker = at(this.#away, pick);
    if (worker === undefined) return;
    worker.kept = [];
    this.partition.endGrace(worker.id);
  }

  pause({ pick }) {
    const worker = at(this.model.workers, pick);
    this.#disturb();
    worker.paused = true;
    this.partition.pause(worker.id);
  }

  resume({ pick }) {
    const paused = this.model.workers.filter((one) => one.paused);
    if (paused.length === 0) return;
    at(paused, pick).paused = false;
    this.partition.resume(at(paused, pick).id);
  }

  redeclare({ pick, traits, keepsSchemas }) {
    const worker = at(this.#connected, pick);
    if (worker === undefined) return;
    const { job, note, type } = worker.traits;
    this.#disturb({ isSchemaNew: !keepsSchemas });
    this.#redeclare(
      worker,
      keepsSchemas ? { ...traits, type, job: { ...job, concurrency: traits.job.concurrency }, note } : traits,
    );
  }

  #redeclare(worker, traits) {
    declare(worker, traits);
    this.partition.redeclare(worker.id, declarationOf(worker));
  }

  /** With a `count` of 0 it hands back what it has not started. */
  prefetch({ pick, count }) {
    const worker = at(this.#connected, pick);
    if (worker === undefined || worker.traits.job.pull) return;
    const unstarted = worker.held
      .filter(({ mail, under }) => mail.event === 'job' && !under.pull)
      .slice(worker.traits.job.concurrency);
    worker.prefetch.job = count;
    if (count === 0) this.#release(worker, (one) => unstarted.includes(one));
    this.partition.prefetch(worker.id, 'job', count, count === 0 ? unstarted[0]?.tag : undefined);
  }

  setQuotas({ quotas }) {
    this.model.quotas = quotas;
    // What `onDeliver` is deciding on has its place already, as running mail has.
    for (const mail of this.model.accepted) mail.predatesQuotas ||= this.hooks.onDeliver === 'async' && mail.wasOffered;
    if (quotas.some(({ capacity }) => capacity !== undefined)) this.#disturb({ isSchemaNew: true });
    this.partition.setQuotas(quotas);
  }

  endSession({ key }) {
    for (const name of this.#sessions.keys()) if (name.startsWith(`${key} `)) this.#sessions.delete(name);
    this.partition.endSession(key);
  }

  evictBodies() {
    this.partition.evictBodies();
  }
}
