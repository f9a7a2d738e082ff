import { Card } from './parts.js';

export const serverUrl = new URL('..', location.href).href;

const program = `import { connect } from 'reflexmq';

await connect({
  servers: '${serverUrl.replace(/^http/, 'ws')}',
  name: 'greeter',
  events: { hello: { handler: () => 'Hello!' } },
});`;

/** The next step on a server that nothing has used yet. */
export function Welcome() {
  return (
    <Card title="Get started">
      <ol class="steps">
        <li>
          Start a service. Save this as <code>greeter.mjs</code> where <code>reflexmq</code> is installed, and run{' '}
          <code>node greeter.mjs</code>. If the server authenticates, add a <code>token</code>.
          <pre tabIndex={0}>{program}</pre>
        </li>
        <li>
          <a href="#send?verb=request&to=greeter&event=hello">Send it a request</a>, and watch each step of its way.
        </li>
        <li>
          Change what the server does with mail, while it runs: <code>npx reflexmq new reflex my-rule</code>
        </li>
      </ol>
    </Card>
  );
}
