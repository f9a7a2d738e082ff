export { createServer, type Server, type ServerOptions } from './server.js';
export { ReflexError } from '../sdk/protocol/errors.js';
export type { Limits } from './config/limits.js';
export type { ReflexEntry } from './config/types.js';
export type { Change, Journal } from './store/journal.js';
