export { checkOptions } from './check.js';
export { limitTable, type Limits } from './limits.js';
export { defaultLimits } from './machine-limits.js';
export { readReflexesConfig, reflexesConfigOf } from './reflexes.js';
export { readServerConfig } from './server.js';
export type * from './types.js';
