import createRouter from 'find-my-way';
import { type HttpRoute, isReservedPath, shapeOf } from '../config/web.js';
import type { Content } from './formats.js';
import { HttpError, unsupported } from './problems.js';

/** The routes of one method and path, and the values of the path's parameters in their order. */
export interface Match {
  routes: readonly HttpRoute[];
  values: readonly string[];
}

/** Finds the routes for a call. */
export class HttpRoutes {
  readonly #router = createRouter({ maxParamLength: 2048 });
  readonly #methods = new Set<HttpRoute['method']>();

  constructor(routes: readonly HttpRoute[]) {
    const groups = new Map<string, HttpRoute[]>();
    for (const route of routes) {
      const key = `${route.method} ${shapeOf(route.path)}`;
      if (!groups.has(key)) {
        groups.set(key, []);
        this.#router.on(route.method, route.path, () => {}, groups.get(key));
      }
      groups.get(key)!.push(route);
      this.#methods.add(route.method);
    }
  }

  find(method: string, path: string): Match | undefined {
    const found = this.#router.find(method as HttpRoute['method'], path);
    if (found === null) return undefined;
    const values = Object.values(found.params) as string[];
    // "/:page" must not take "/healthz", nor "/orders/:id" take "/orders/".
    if (values.length > 0 && (isReservedPath(path) || values.includes(''))) return undefined;
    return { routes: found.store as HttpRoute[], values };
  }

  methodsFor(path: string): string[] {
    const methods = [...this.#methods].filter((method) => this.find(method, path) !== undefined);
    return methods.includes('GET') ? [...methods, 'HEAD'] : methods;
  }
}

/** The routes that the headers of a call leave. Only SOAP can have several, which differ in their element. */
export function routesFor({ routes }: Match, content: Content): HttpRoute[] {
  const action = content.is === 'soap' ? content.action : undefined;
  const fitting = routes.filter(({ soapAction }) => soapAction === action);
  if (fitting.length > 0) return fitting;
  if (action === undefined) throw unsupported('this path takes SOAP: text/xml or application/soap+xml');
  if (routes.every(({ soapAction }) => soapAction === undefined)) throw unsupported('this path takes application/json');
  throw new HttpError(404, 'NOT_FOUND', `this path has no route for the SOAP action ${JSON.stringify(action)}`);
}

export function routeForElement(routes: readonly HttpRoute[], element: string): HttpRoute {
  const route =
    routes.find(({ soapElement }) => soapElement === element) ?? routes.find(({ soapElement }) => !soapElement);
  if (route !== undefined) return route;
  throw new HttpError(404, 'NOT_FOUND', `this path has no route for the SOAP element <${element}>`);
}
