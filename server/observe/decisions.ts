import type { Decision, Happening } from '../../sdk/protocol/admin.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Eventually } from '../core/model/policy.js';
import type { Candidate } from '../reflex/api.js';
import type { Generation, Pass } from '../reflex/chain/generation.js';

/** Runs a pass, and reports what each reflex decided. */
export function runWatched(
  generation: Generation,
  pass: Pass,
  report: (happening: Happening) => void,
): Eventually<Failure | undefined> {
  let running: { reflex: string; since: number } | undefined;
  const endCall = (decision: Decision, detail?: string) => {
    if (running === undefined) return;
    const tookMs = Math.round((performance.now() - running.since) * 1000) / 1000;
    report({ is: 'reflex', reflex: running.reflex, hook: pass.hook, decision, detail: detail?.slice(0, 1000), tookMs });
    running = undefined;
  };
  const refusal = generation.run({
    hook: pass.hook,
    next() {
      endCall('passed');
      return pass.next();
    },
    call(reflex) {
      running = { reflex: reflex.name, since: performance.now() };
      return pass.call(reflex);
    },
    take(result) {
      const reason = pass.take(result);
      if (reason === undefined) endCall(...decisionIn(pass, result as object));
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
function decisionIn({ hook }: Pass, result: object): [Decision, string?] {
  if (hook === 'choose') return ['chose', (result as Candidate).name ?? (result as Candidate).id];
  if ('change' in result) return ['changed', Object.keys(result.change as object).join(', ')];
  if ('forward' in result) return ['forwarded', `as ${(result.forward as unknown[]).length} messages`];
  return ['allowed'];
}
