import { BySchemas } from './by-schemas.js';
import type { Validator } from './schemas.js';
import type { Consumer } from './service.js';

/**
 * The parts of an address's consumers that each message asks for, since the whole may be thousands. Each is made at
 * its first use and keeps their order. An address takes a new crew whenever one of its services changes.
 */
export class Crew {
  #present: Consumer[] | undefined = undefined;
  #working: Consumer[] | undefined = undefined;
  #available: Consumer[] | undefined = undefined;
  #availableSchemas: Validator[] | undefined = undefined;
  #availableWithout: BySchemas<Consumer[]> | undefined = undefined;
  #pulling: Consumer[] | undefined = undefined;
  #standbys: Consumer[] | undefined = undefined;
  #capped: Consumer[] | undefined = undefined;
  #samples: Consumer[] | undefined = undefined;

  constructor(readonly all: readonly Consumer[]) {}

  /** Amid a change, this and `working` may still have the one that is leaving. */
  get present(): readonly Consumer[] {
    return (this.#present ??= this.all.filter(({ service }) => service.present));
  }

  /** Those that may be given mail, unless they are draining. */
  get working(): readonly Consumer[] {
    return (this.#working ??= this.present.filter(({ service }) => !service.paused && !service.standby));
  }

  get available(): readonly Consumer[] {
    return (this.#available ??= this.working.filter(({ service }) => service.available));
  }

  get pulling(): readonly Consumer[] {
    return (this.#pulling ??= this.working.filter(({ pull }) => pull));
  }

  get standbys(): readonly Consumer[] {
    return (this.#standbys ??= this.all.filter(({ service }) => service.standby));
  }

  /** Those that take only so many sessions. */
  get capped(): readonly Consumer[] {
    return (this.#capped ??= this.all.filter(({ service }) => service.declaration.maxSessions !== undefined));
  }

  /** Enough to tell whether any that is active accepts a body: two for each schema, as one may be its sender. */
  get samples(): readonly Consumer[] {
    return this.all.length <= 2 ? this.all : (this.#samples ??= twoOfEachSchema(this.all));
  }

  get availableSchemas(): readonly Validator[] {
    return (this.#availableSchemas ??= [...new Set(this.available.flatMap(({ validator }) => validator ?? []))]);
  }

  /** The available ones that have none of these schemas. */
  availableWithout(schemas: readonly Validator[]): readonly Consumer[] {
    if (schemas.length === 0) return this.available;
    const others = () => this.available.filter(({ validator }) => !schemas.includes(validator!));
    return (this.#availableWithout ??= new BySchemas()).get(schemas, others);
  }

  renewAvailable(): void {
    this.#available = this.#availableSchemas = this.#availableWithout = undefined;
  }
}

function twoOfEachSchema(consumers: readonly Consumer[]): Consumer[] {
  const counts = new Map<Validator | undefined, number>();
  return consumers.filter(({ service, validator }) => {
    if (!service.active) return false;
    counts.set(validator, (counts.get(validator) ?? 0) + 1);
    return counts.get(validator)! <= 2;
  });
}
