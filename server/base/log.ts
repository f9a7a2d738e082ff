import { type LevelWithSilent, type Logger, pino } from 'pino';
import { writeLine } from './stdout.js';

export type { Logger } from 'pino';

/** Logs to stdout: text on a terminal, and JSON lines elsewhere. A reader that stops or goes away costs lines, never the process. */
export function createLogger(level: LevelWithSilent): Logger {
  return pino({ level }, { write: writeLine });
}
