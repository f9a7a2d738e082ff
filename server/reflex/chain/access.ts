import { failure, type Failure, ReflexError } from '../../../sdk/protocol/errors.js';
import type { Declaration } from '../../../sdk/protocol/types.js';
import { andThen, type Eventually } from '../../core/model/policy.js';
import type { Registry } from '../../core/registry/registry.js';
import type { AccessControl } from '../../operations/hooks.js';
import type { Action, DeclaredService, Peer, Permission } from '../api.js';
import type { Reflex } from '../reflex.js';
import { authenticate, type Exposure } from './authentication.js';
import { type Generation, type Pass, passThrough } from './generation.js';
import { rejectionIn, requireAllow, requireRejection } from './verdicts.js';
import { serviceView } from './views.js';

/** Once a reflex authenticates or other machines can connect, these take a grant. Rooms do only in the first case. */
const CLOSED_PERMISSIONS = new Set<Permission>(['route', 'administer', 'metrics']);

/** Who a peer is and what it may do: the reflexes' word, over the rules that hold without one. */
export class Access implements AccessControl {
  constructor(
    readonly chain: { readonly generation: Generation },
    readonly exposure: Exposure,
    /** Absent at the edge of a cluster, where a partition decides who holds a name. */
    readonly registry: Registry | undefined,
  ) {}

  get authenticates(): boolean {
    return this.chain.generation.with.onConnect.length > 0;
  }

  get checksServices(): boolean {
    const { authorize, onRegister } = this.chain.generation.with;
    return authorize.length + onRegister.length > 0;
  }

  get version(): number {
    return this.chain.generation.serial;
  }

  authenticate(peer: Peer): Promise<Peer> {
    return authenticate(peer, this.chain.generation, this.exposure);
  }

  /** Why the peer may not do this, if it may not. */
  refusalOf(action: Action, peer: Peer, generation = this.chain.generation): Eventually<Failure | undefined> {
    if (peer.reflex !== undefined) return undefined;
    const pass = new Authorization(generation.with.authorize, Object.freeze(action), peer);
    const refusal = generation.run(pass);
    return refusal instanceof Promise ? this.#concludeLater(pass, refusal) : this.#conclude(pass, refusal);
  }

  #conclude({ granted, action }: Authorization, refusal: Failure | undefined): Failure | undefined {
    return refusal ?? (granted ? undefined : this.#withoutGrant(action));
  }

  async #concludeLater(pass: Authorization, refusal: Promise<Failure | undefined>): Promise<Failure | undefined> {
    return this.#conclude(pass, await refusal);
  }

  /** The same, as a throw or a rejection. */
  require(action: Action, peer: Peer): Eventually<void> {
    return andThen(this.refusalOf(action, peer), raise);
  }

  async admitService(
    peer: Peer,
    id: string,
    declaration: Declaration,
    admit: (shared: boolean) => void,
  ): Promise<void> {
    if (peer.reflex !== undefined) return admit(false);
    const { generation } = this.chain;
    const { namespace } = peer;
    const { name } = declaration;
    const service = this.checksServices ? serviceView({ id, namespace, declaration }) : { id, name, namespace };
    const isShared = () => this.registry !== undefined && this.#isHeldByAnother(this.registry, peer, name);
    const shared = isShared();
    const onRegister = passThrough(
      'onRegister',
      generation.with.onRegister.filter((reflex) => reflex.matchesService(name)),
      ({ hooks }) => hooks.onRegister!(service),
      (result) => requireRejection(result, 'REJECTED'),
      peer,
    );
    generation.hold();
    try {
      raise(await this.refusalOf(registering(service, shared, this.registry), peer, generation));
      raise(await generation.run(onRegister));
    } finally {
      generation.release();
    }
    return !shared && isShared() ? this.admitService(peer, id, declaration, admit) : admit(shared);
  }

  /** The part of `admitService` that needs to know every service. */
  async admitName(
    registry: Registry,
    peer: Peer,
    id: string,
    declaration: Declaration,
    admit: (shared: boolean) => void,
  ): Promise<void> {
    if (!this.#isHeldByAnother(registry, peer, declaration.name)) return admit(false);
    const service = serviceView({ id, namespace: peer.namespace, declaration });
    await this.require(registering(service, true, registry), peer);
    admit(true);
  }

  /** Letting a guest share a name does not take it from the user who had it first. */
  #isHeldByAnother(registry: Registry, { namespace, user }: Peer, name: string | undefined): boolean {
    if (!this.authenticates || name === undefined) return false;
    const namesakes = registry.named(namespace, name);
    return (
      namesakes.some(({ owner }) => owner !== user) && !namesakes.some(({ owner, guest }) => owner === user && !guest)
    );
  }

  #withoutGrant(action: Action): Failure | undefined {
    const advice = 'unless a reflex returns { allow: true } from authorize';
    if (action.permission === 'register' && action.shared) {
      return failure(
        'FORBIDDEN',
        `another user holds the name "${action.service.name}", which is closed to others ${advice}`,
      );
    }
    const isRoom = action.permission === 'join' || action.permission === 'publish';
    if (!isRoom && !CLOSED_PERMISSIONS.has(action.permission)) return undefined;
    if (!this.authenticates && (isRoom || !this.exposure.exposed)) return undefined;
    return failure(
      'FORBIDDEN',
      `${action.operation} takes the "${action.permission}" grant, which nobody has ${advice}`,
    );
  }
}

/** A class and not closures, since every send takes one. */
class Authorization implements Pass {
  readonly hook = 'authorize';
  granted = false;
  #passed = 0;

  constructor(
    readonly reflexes: readonly Reflex[],
    readonly action: Action,
    readonly peer: Peer,
  ) {}

  get cause(): Peer {
    return this.peer;
  }

  next(): Reflex | undefined {
    return this.reflexes[this.#passed++];
  }

  call({ hooks }: Reflex): unknown {
    return hooks.authorize!(this.action, this.peer);
  }

  take(result: unknown): Failure | undefined {
    const refusal = rejectionIn(result, 'FORBIDDEN');
    if (refusal !== undefined) return refusal;
    requireAllow(result);
    this.granted = true;
    return undefined;
  }
}

function registering(service: DeclaredService, shared: boolean, registry: Registry | undefined): Action {
  return {
    operation: registry?.services.has(service.id) ? 'declare' : 'hello',
    permission: 'register',
    service,
    shared,
  };
}

function raise(refusal: Failure | undefined): void {
  if (refusal !== undefined) throw ReflexError.from(refusal);
}
