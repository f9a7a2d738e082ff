import { createRequire } from 'node:module';

export const { version } = createRequire(import.meta.url)('reflexmq/package.json') as { version: string };
