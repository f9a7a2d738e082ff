import { render } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { connect, type Failure, type Service } from '../../../sdk/index.js';
import { Form } from './actions.js';
import { ClientContext } from './hooks.js';
import { Field, Problem } from './parts.js';
import { Shell } from './shell.js';
import { serverUrl } from './welcome.js';

interface Open {
  is: 'open';
  client: Service;
  namespace: string | undefined;
}

type Session = { is: 'connecting' } | Open | { is: 'out'; reason?: Failure };

const PROXY_ADVICE = `A proxy must pass WebSocket upgrades on, and "origins" in server.json may need ${location.origin}.`;

const isAboutLogin = ({ code }: Failure) => code === 'UNAUTHENTICATED' || code === 'FORBIDDEN';

/** The token stays in the client's memory, and goes with the page. */
async function open(token: string | undefined): Promise<Open> {
  const client = await connect({ servers: serverUrl, token });
  // The state tells of each of these.
  client.on('error', () => {});
  try {
    return { is: 'open', client, namespace: (await client.admin('whoami', {})).namespace };
  } catch (error) {
    void client.close();
    throw error;
  }
}

function App() {
  const [session, setSession] = useState<Session>({ is: 'connecting' });
  const enter = async (token?: string) => {
    const opened = await open(token);
    opened.client.on('state', (state) => {
      if (state.is === 'closed')
        setSession({ is: 'out', reason: state.reason.code === 'CLOSED' ? undefined : state.reason });
    });
    setSession(opened);
  };
  // The first try has no token. That the server wants one is nobody's error.
  useEffect(() => {
    enter().catch((reason: Failure) => setSession({ is: 'out', reason: isAboutLogin(reason) ? undefined : reason }));
  }, []);

  if (session.is === 'open')
    return (
      <ClientContext.Provider value={session.client}>
        <Shell namespace={session.namespace} />
      </ClientContext.Provider>
    );
  const logIn = ({ token }: Record<string, string>) => {
    setSession({ is: 'out' });
    return enter(token || undefined);
  };
  return (
    <main class="door">
      <h1 class="brand">
        <img src="icon.svg" alt="" /> ReflexMQ
      </h1>
      {session.is === 'connecting' ? (
        <p class="quiet">Connecting…</p>
      ) : (
        <Form onSubmit={logIn} action="Connect">
          <Problem error={session.reason}>{session.reason?.code === 'DISCONNECTED' && PROXY_ADVICE}</Problem>
          <Field label="Token, or user:password" name="token" type="password" autocomplete="off" />
          <p class="quiet">Log in as a user who has the “administer” grant.</p>
        </Form>
      )}
    </main>
  );
}

render(<App />, document.body.appendChild(document.createElement('div')));
