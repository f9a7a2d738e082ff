import { Span } from '../../../sdk/protocol/bytes.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { canonical, matchesProfile, type ProfileFields } from '../../../sdk/protocol/profile.js';
import { digest } from '../../base/digest.js';
import type { Committer } from '../../store/committer.js';
import type { Service } from '../model/service.js';
import type { Registry } from '../registry/registry.js';
import type { Presence } from './presence.js';

interface Pause {
  namespace: string;
  profile: ProfileFields;
}

const MAX_PAUSES = 1000;

interface Deps {
  readonly committer: Committer;
  readonly presence: Presence;
  readonly registry: Registry;
}

/** The profiles whose services are given nothing for now. A pause also holds for services that come later. */
export class Pauses {
  readonly #byKey = new Map<string, Pause>();

  constructor(readonly deps: Deps) {}

  covers({ namespace, identity }: Service): boolean {
    for (const pause of this.#byKey.values())
      if (pause.namespace === namespace && matchesProfile(pause.profile, identity)) return true;
    return false;
  }

  list(namespace: string): ProfileFields[] {
    return [...this.#byKey.values()].filter((pause) => pause.namespace === namespace).map(({ profile }) => profile);
  }

  add(namespace: string, profile: ProfileFields): void {
    const key = digest(namespace, canonical(profile));
    if (!this.#byKey.has(key) && this.#byKey.size >= MAX_PAUSES)
      throw new ReflexError('CAPACITY_EXCEEDED', `${MAX_PAUSES} profiles are paused already. Resume some.`);
    this.#byKey.set(key, { namespace, profile });
    this.deps.committer.put('pauses', key, pack({ namespace, profile }).toBytes());
    this.#apply(namespace, profile);
  }

  /** Lifts the pause of this profile, and those that it matches: `'*'` lifts all. */
  lift(namespace: string, profile: ProfileFields): void {
    for (const [key, pause] of this.#byKey) {
      const named =
        canonical(pause.profile) === canonical(profile) || matchesProfile(profile, { id: '', ...pause.profile });
      if (pause.namespace !== namespace || !named) continue;
      this.#byKey.delete(key);
      this.deps.committer.put('pauses', key, undefined);
      this.#apply(namespace, pause.profile);
    }
  }

  restore(key: string, value: Uint8Array): void {
    this.#byKey.set(key, unpack(Span.of(value)) as Pause);
  }

  #apply(namespace: string, profile: ProfileFields): void {
    const { presence, registry } = this.deps;
    for (const service of registry.find(namespace, profile)) presence.setPaused(service, this.covers(service));
  }
}
