// Joins the records of a mixed run by message. Besides the faults and states of ../history.js, they are:
//
//   sent           { n, verb, to, event, ...options }     before the call
//   called         { n }                                  after it, if it has a time limit
//   confirmed      { n, id }
//   resolved       { n, id?, overflowed?, reply? }        a request, or a send with `until`
//   refused        { n, code, outcome }
//   asked          { k, call, id }                        before clear(), result(), deadLetters() or redrive()
//   answered       { k, value?, error? }
//   undeliverable  { id, reason }
//   joined         { service }                            a receiver's id
//   started        { run, sender, n, id, askedAt? }       `askedAt` is when get() was called
//   handled, threw { run, aborted? }                      before the acknowledgement or the refusal
//   audit          { senders, queues, letters, jobs, places }     what is left at the end; see audit.js
import { groupBy } from '../limits.js';

/** What a record keeps of a dead letter. */
export const letterOf = ({ id, body: { sender, n }, reason, attempts, service }) => ({
  id,
  sender,
  n,
  reason,
  attempts,
  service,
});

/**
 * Each message is `{ name, sent, called, confirmed, resolved, refused, runs, calls, notices, letters, job }`. A run is
 * its `started` record with `handled` or `threw`, and a call is its `asked` record with `answer`.
 */
export function gather(records) {
  const byType = groupBy(records, ({ type }) => type);
  const ofType = (type) => byType.get(type) ?? [];
  const index = (list, keyOf) => new Map(list.map((item) => [keyOf(item), item]));
  const audit = ofType('audit').at(-1);

  const begin = (sent) => ({ name: `${sent.process}#${sent.n}`, sent, runs: [], calls: [], notices: [], letters: [] });
  const byName = index(ofType('sent').map(begin), ({ name }) => name);
  const byId = new Map();
  const find = ({ process, sender = process, n, id }) => {
    const message = byName.get(`${sender}#${n}`);
    if (id !== undefined) byId.set(id, message);
    return message;
  };
  for (const record of ['called', 'confirmed', 'resolved', 'refused'].flatMap(ofType))
    find(record)[record.type] = record;

  const ends = index(['handled', 'threw'].flatMap(ofType), ({ run }) => run);
  for (const start of ofType('started')) {
    const end = ends.get(start.run);
    find(start).runs.push({ ...start, ...(end && { [end.type]: end }) });
  }

  const partyOf = new Map(ofType('joined').map(({ service, party }) => [service, party]));
  for (const letter of audit?.letters ?? [])
    find(letter).letters.push({ ...letter, party: partyOf.get(letter.service) });

  const keyOfCall = ({ process, k }) => `${process} ${k}`;
  const answers = index(ofType('answered'), keyOfCall);
  const calls = ofType('asked').map((asked) => ({ ...asked, answer: answers.get(keyOfCall(asked)) }));
  // The id of a send that never resolved may be known only from a listing.
  for (const { call, answer } of calls) if (call === 'deadLetters') answer?.value?.forEach(find);
  for (const call of calls) byId.get(call.id)?.calls.push(call);
  for (const notice of ofType('undeliverable')) byId.get(notice.id)?.notices.push(notice);
  for (const job of audit?.jobs ?? []) byId.get(job.id).job = job;
  return { messages: [...byName.values()], audit };
}
