/** A flag whose `value` is `''` is a switch. One whose `value` ends in `...` may be repeated. */
export type Flags = Record<string, readonly [value: string, meaning: string]>;

type Value<Shown> = Shown extends '' ? boolean : Shown extends `${string}...` ? string[] : string;
export type Values<Of extends Flags> = { [Name in keyof Of]?: Value<Of[Name][0]> };

export interface Command<Of extends Flags = Flags> {
  summary: string;
  /** As the help shows them, such as `TO [BODY] [MORE...]`. They are counted against this. */
  operands: string;
  flags: Of;
  /** Lines for the help, below the summary. */
  notes?: readonly string[];
  example: string;
  run(flags: Values<Of>, operands: string[]): Promise<void>;
}

/** Commands under one word. The first is meant when no second word follows. */
export interface Group {
  summary: string;
  commands: Record<string, Command>;
}

/** Gives `run` the types of its own flags. */
export function defineCommand<const Of extends Flags>(command: Command<Of>): Command {
  return command as Command;
}

export class UsageError extends Error {}
