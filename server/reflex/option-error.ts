import { label, type Path } from '../config/problems.js';

/** What `setup` throws for an option that its schema cannot judge. The load then fails with that option's line. */
export class OptionError extends Error {
  override readonly name = 'OptionError';

  /** `problem` finishes the sentence that the option's name begins. */
  constructor(
    readonly path: Path,
    problem: string,
  ) {
    super(`${label(path)} ${problem}`);
  }
}
