// A module of its own, because it must run before an import of node-ws.ts.
import { createRequire } from 'node:module';

const lent = !('require' in globalThis);
if (lent) globalThis.require = createRequire(process.execPath);

export function takeBackRequire(): void {
  if (lent) Reflect.deleteProperty(globalThis, 'require');
}
