import { isPattern, matchesProfile, type ProfileFields } from '../../../sdk/protocol/profile.js';
import type { ServiceChange, ServiceInfo } from '../../../sdk/protocol/types.js';
import { RegistrationBytes } from '../model/registration-bytes.js';
import type { Service } from '../model/service.js';
import { prefixKey, IndexKeys, SearchIndex } from './search-index.js';

interface Watcher {
  namespace: string;
  profile: ProfileFields;
  onChange(change: ServiceChange): void;
}

/** Who is registered, and who wants to know. */
export class Registry {
  readonly services = new Map<string, Service>();
  readonly bytes = new RegistrationBytes('declarations, watches and joins');
  /** Apart, so that a full server still hears a service that comes back as it was. */
  readonly pendingBytes = new RegistrationBytes('declarations that wait to be admitted');
  readonly #watchers = new Set<Watcher>();
  /** Changes whenever a declaration does. */
  version = 0;
  readonly indexKeys = new IndexKeys();
  readonly #index = new SearchIndex<Service>();

  find(namespace: string, profile: ProfileFields): Service[] {
    if (profile.name === undefined && profile.names?.some(isPattern) === false) {
      const named = [...new Set(profile.names)].flatMap((name) => this.named(namespace, name));
      return named.filter((service) => matchesProfile(profile, service.identity));
    }
    this.#indexPrefixes(this.indexKeys.learn(profile));
    const sets = this.indexKeys.ofProfile(namespace, profile).map((key) => this.#index.get(key));
    const fewest = sets.reduce((a, b) => (b.size < a.size ? b : a));
    return [...fewest].filter((service) => matchesProfile(profile, service.identity));
  }

  /** By the name as it is, even if it looks like a pattern. */
  named(namespace: string, name: string): Service[] {
    return [...this.#index.get(this.indexKeys.ofIdentity(namespace, { name })[0]!)];
  }

  list(namespace: string, profile: ProfileFields): ServiceInfo[] {
    return this.find(namespace, profile)
      .filter((service) => service.listed)
      .map((service) => service.info());
  }

  /** Gives a snapshot, then each change. Returns how to stop. */
  watch(namespace: string, profile: ProfileFields, onChange: Watcher['onChange']): () => void {
    const watcher = { namespace, profile, onChange };
    this.#watchers.add(watcher);
    onChange({ is: 'snapshot', services: this.list(namespace, profile) });
    return () => this.#watchers.delete(watcher);
  }

  add(service: Service): void {
    this.services.set(service.id, service);
    this.bytes.held += service.weight;
    for (const key of this.indexKeys.ofIdentity(service.namespace, service.identity)) this.#index.add(key, service);
    this.version++;
  }

  delete(service: Service): void {
    if (!this.services.delete(service.id)) return;
    this.bytes.held -= service.weight;
    for (const key of this.indexKeys.ofIdentity(service.namespace, service.identity)) this.#index.delete(key, service);
    this.version++;
  }

  /** Runs `change`, and tells each watcher what it meant for its profile. */
  publish(service: Service, change: () => void): void {
    const before = this.#watching(service);
    const infoBefore = before.size > 0 ? service.info() : undefined;
    change();
    const after = this.#watching(service);
    const info = after.size > 0 ? service.info() : undefined;
    for (const watcher of before) if (!after.has(watcher)) watcher.onChange({ is: 'removed', service: infoBefore! });
    for (const watcher of after) watcher.onChange({ is: before.has(watcher) ? 'changed' : 'added', service: info! });
  }

  #indexPrefixes(length: number | undefined): void {
    for (const service of length === undefined ? [] : this.services.values()) {
      const key = prefixKey(service.namespace, service.identity.name, length!);
      if (key !== undefined) this.#index.add(key, service);
    }
  }

  #watching(service: Service): Set<Watcher> {
    if (!this.services.has(service.id) || !service.listed) return new Set();
    const sees = ({ namespace, profile }: Watcher) =>
      namespace === service.namespace && matchesProfile(profile, service.identity);
    return new Set([...this.#watchers].filter(sees));
  }
}
