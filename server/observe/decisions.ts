import type { Decision, Happening } from '../../sdk/protocol/admin.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import { andThen, type Eventually } from '../core/model/policy.js';
import type { Candidate } from '../reflex/api.js';
import type { Generation, Pass } from '../reflex/chain/generation.js';
import { decisionIn } from '../reflex/chain/verdicts.js';
import type { Trial } from '../reflex/shadow.js';

const rounded = (ms: number) => Math.round(ms * 1000) / 1000;

/** Runs a pass, and reports what each reflex decided. */
export function runWatched(
  generation: Generation,
  pass: Pass,
  report: (happening: Happening) => void,
): Eventually<Failure | undefined> {
  let running: { reflex: string; since: number } | undefined;
  const endCall = (decision: Decision, detail?: string) => {
    if (running === undefined) return;
    const tookMs = rounded(performance.now() - running.since);
    report({ is: 'reflex', reflex: running.reflex, hook: pass.hook, decision, detail: detail?.slice(0, 1000), tookMs });
    running = undefined;
  };
  const reportTrial = (reflex: string, trial: Trial | undefined) => {
    if (trial === undefined) return;
    const { decision, tookMs } = trial;
    // An error may hold secrets, and a namespace's administrator can trace.
    const detail = decision === 'failed' ? undefined : trial.detail;
    report({ is: 'reflex', reflex, hook: pass.hook, decision, detail, tookMs: rounded(tookMs), shadow: true });
  };
  const refusal = generation.run({
    hook: pass.hook,
    cause: pass.cause,
    next() {
      endCall('passed');
      return pass.next();
    },
    call(reflex) {
      if (reflex.shadow !== undefined)
        return andThen(pass.call(reflex) as Eventually<Trial | undefined>, (trial) => reportTrial(reflex.name, trial));
      running = { reflex: reflex.name, since: performance.now() };
      return pass.call(reflex);
    },
    take(result) {
      const reason = pass.take(result);
      if (reason === undefined) endCall(...decisionOf(pass, result as object));
      else endCall('rejected', reason.message);
      return reason;
    },
  });
  // A call that is still open at the end has thrown or timed out.
  const finish = (reason: Failure | undefined) => {
    endCall('failed', reason?.message);
    return reason;
  };
  return refusal instanceof Promise ? refusal.then(finish) : finish(refusal);
}

/** For a result that its pass has found valid. */
function decisionOf({ hook }: Pass, result: object): [Decision, string?] {
  return hook === 'choose' ? ['chose', (result as Candidate).name ?? (result as Candidate).id] : decisionIn(result);
}
