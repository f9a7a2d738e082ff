import type { Decision, ShadowSubject } from '../../sdk/protocol/admin.js';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Envelope, Hooks, Peer } from './api.js';
import {
  checkCopyChange,
  checkMessageVerdict,
  decisionIn,
  rejectionIn,
  requireAllow,
  requireRejection,
  withinRoom,
} from './chain/verdicts.js';
import type { HookName } from './hook-names.js';

export type ShadowedHook = Exclude<HookName, 'onConnect' | 'choose'>;

type Table = {
  [Hook in ShadowedHook]: {
    /** Throws unless a result other than a rejection is a verdict. An observer has none. */
    check?(result: unknown, ...args: Parameters<NonNullable<Hooks[Hook]>>): unknown;
    subject(...args: Parameters<NonNullable<Hooks[Hook]>>): ShadowSubject;
  };
};

const ofMessage = ({ id, event, to, from, namespace }: Envelope) => ({
  namespace,
  user: from.user,
  message: { id, event, to, from },
});
const ofPeer = ({ namespace, user }: Peer) => ({ namespace, user });
const ofService = ({ namespace, user, name, id }: { namespace: string; user?: string; name?: string; id: string }) => ({
  namespace,
  user,
  service: name ?? id,
});

const table: Table = {
  authorize: {
    check: requireAllow,
    subject: (action, peer) => ({
      ...ofPeer(peer),
      operation: action.operation,
      ...(action.permission === 'send' && { message: { event: action.event, to: action.to } }),
      ...(action.permission === 'publish' && { message: { event: action.event, to: { room: action.room } } }),
      ...(action.permission === 'join' && { operation: `${action.operation} ${action.room}` }),
      ...(action.permission === 'register' && { service: ofService(action.service).service }),
    }),
  },
  onRegister: { check: (result) => requireRejection(result, 'REJECTED'), subject: ofService },
  onMessage: {
    check(result, { to }) {
      const verdict = checkMessageVerdict(result);
      if (fieldsOf(to).room !== undefined) withinRoom(verdict);
    },
    subject: ofMessage,
  },
  onDeliver: {
    check: checkCopyChange,
    subject: (message, service) => ({ ...ofService(service), ...ofMessage(message) }),
  },
  onJoin: { subject: ofService },
  onAccept: { subject: ofMessage },
  onRefuse: {
    subject: ({ operation, peer, message }) => ({ operation, ...(message ? ofMessage(message) : ofPeer(peer)) }),
  },
  onSettle: { subject: ofMessage },
  onDisconnect: { subject: ofService },
};

export const shadowedHooks = Object.keys(table) as ShadowedHook[];

/** What a live reflex would have done by returning this. Throws if that is to fail. */
export function findingIn(hook: ShadowedHook, args: unknown[], result: unknown): [Decision, string?] {
  const row = table[hook];
  if (result === undefined || row.check === undefined) return ['passed'];
  const refusal = rejectionIn(result, 'REJECTED');
  if (refusal !== undefined) return ['rejected', refusal.message];
  (row.check as (...args: unknown[]) => unknown)(result, ...args);
  return decisionIn(result as object);
}

/** What a hook was asked about. It has no body, header or token, since samples are kept and shown. */
export function subjectOf(hook: ShadowedHook, args: unknown[]): ShadowSubject {
  return (table[hook].subject as (...args: unknown[]) => ShadowSubject)(...args);
}
