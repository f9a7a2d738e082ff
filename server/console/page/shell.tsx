import { useEffect } from 'preact/hooks';
import { DeadLetters } from './dead-letters.js';
import { duration } from './format.js';
import { useHistory } from './history.js';
import { everySecond, useClient, usePoll } from './hooks.js';
import { Jobs } from './jobs.js';
import { IsLiveContext, useLiveness } from './liveness.js';
import { Mailboxes } from './mailboxes.js';
import { Overview, ownDeadLetters } from './overview.js';
import { Badge, Problem, Time } from './parts.js';
import { linkTo, usePlace } from './place.js';
import { Reflexes } from './reflexes.js';
import { Rooms } from './rooms.js';
import { Schedules } from './schedules.js';
import { Send } from './send.js';
import { Servers } from './servers.js';
import { Services } from './services.js';
import { Trace } from './trace.js';

export function Shell({ namespace }: { namespace: string | undefined }) {
  const client = useClient();
  const liveness = useLiveness();
  const isLive = liveness.is === 'live';
  // An administrator of one namespace gets to see only its mail and services.
  const seesServer = namespace === undefined;
  const status = usePoll(async () => (seesServer ? client.admin('server', {}) : undefined), [], everySecond);
  const chain = usePoll(async () => (seesServer ? client.admin('reflexes', {}) : undefined), [], everySecond);
  const history = useHistory(status.value);
  const server = status.value;
  const hasDead = server !== undefined && ownDeadLetters(server) > 0;

  const pages = [
    seesServer && { name: 'Overview', view: <Overview status={status} history={history} chain={chain} /> },
    { name: 'Services', view: <Services /> },
    { name: 'Mailboxes', view: <Mailboxes /> },
    { name: 'Rooms', view: <Rooms /> },
    { name: 'Jobs', view: <Jobs /> },
    seesServer && { name: 'Schedules', view: <Schedules /> },
    { name: 'Dead letters', view: <DeadLetters />, alarm: hasDead && 'there are some' },
    seesServer && { name: 'Reflexes', view: <Reflexes chain={chain} />, alarm: chain.value?.loadError && 'load error' },
    { name: 'Trace', view: <Trace /> },
    { name: 'Send', view: <Send /> },
    seesServer && { name: 'Servers', view: <Servers /> },
  ].flatMap((page) => (page ? [{ ...page, id: page.name.toLowerCase().replace(' ', '-') }] : []));
  const place = usePlace();
  const current = pages.find(({ id }) => id === place.page) ?? pages[0]!;
  useEffect(() => void (document.title = `${current.name} · ${client.server.name} · ReflexMQ`), [current.name]);

  return (
    <div class="shell">
      <aside>
        <p class="brand">
          <img src="icon.svg" alt="" /> ReflexMQ
        </p>
        <nav aria-label="Sections">
          {pages.map(({ name, id, alarm }) => (
            <a key={id} href={linkTo(id)} aria-current={id === current.id ? 'page' : undefined}>
              {name}
              {alarm && <span class="alarm" role="img" aria-label={alarm} title={alarm} />}
            </a>
          ))}
        </nav>
        <footer>
          <button onClick={() => void client.close({ timeoutMs: 0 })}>Disconnect</button>
          <a href="licences.txt">Licences</a>
        </footer>
      </aside>
      <main class={isLive ? undefined : 'outdated'}>
        <header>
          <h1>{current.name}</h1>
          <p class="quiet">
            <b>{client.server.name}</b> · role {client.server.role}
            {namespace && ` · namespace ${namespace}`}
            {server && ` · ${server.store} · v${server.version}`}
            {server && isLive && ` · up ${duration(server.uptimeMs)}`}
          </p>
          <span role="status">
            <Badge tone={isLive ? 'good' : 'bad'}>{liveness.is}</Badge>
          </span>
        </header>
        {!isLive && (
          <Problem>
            The server has not answered since <Time at={liveness.since} />. What is shown here is from before that.
          </Problem>
        )}
        <IsLiveContext.Provider value={isLive}>{current.view}</IsLiveContext.Provider>
      </main>
    </div>
  );
}
