import { useState } from 'preact/hooks';
import type { Profile } from '../../../sdk/index.js';
import { Form } from './actions.js';
import { parseJson } from './format.js';
import { useClient } from './hooks.js';
import { Journeys } from './journeys.js';
import { Card, Field, Json } from './parts.js';
import { usePlace } from './place.js';
import { useTrace } from './tracing.js';

const MAIL_VERBS = ['send', 'request', 'broadcast', 'submit'] as const;
const VERBS = [...MAIL_VERBS, 'publish'];

export function Send() {
  const client = useClient();
  const { params } = usePlace();
  const [chosen, choose] = useState<string>(VERBS.find((verb) => verb === params.get('verb')) ?? 'send');
  const traced = useTrace();
  const [answer, setAnswer] = useState<{ title: string; value: unknown } | undefined>(undefined);

  const send = async ({ verb, to = '', event = '', body = '' }: Record<string, string>) => {
    setAnswer(undefined);
    const profile = verb !== 'publish' && to.startsWith('{') ? (parseJson(to, 'The profile') as Profile) : to;
    const value = body.trim() === '' ? undefined : parseJson(body, 'The body');
    if (!traced.running) await traced.start({ match: { from: { id: client.id } }, bodies: true });
    const result: unknown = await (verb === 'publish'
      ? client.publish(to, event, value)
      : client[verb as (typeof MAIL_VERBS)[number]](profile, event, value));
    setAnswer({ title: verb === 'request' ? 'Reply' : 'Accepted', value: result });
  };
  return (
    <>
      <Card title="Test message">
        <Form action="Send" onSubmit={send}>
          <label>
            Verb
            <select name="verb" value={chosen} onInput={({ currentTarget }) => choose(currentTarget.value)}>
              {VERBS.map((verb) => (
                <option>{verb}</option>
              ))}
            </select>
          </label>
          <Field
            label={chosen === 'publish' ? 'Room' : 'To'}
            name="to"
            defaultValue={params.get('to') ?? ''}
            required
            placeholder={chosen === 'publish' ? 'chat/lobby' : 'billing, or {"type":"screen"}'}
          />
          <Field label="Event" name="event" defaultValue={params.get('event') ?? ''} required />
          <label class="wide">
            Body, as JSON
            <textarea name="body" rows={5} spellcheck={false} placeholder="{}" />
          </label>
        </Form>
        <div role="status">
          {answer && (
            <div class="answer">
              <Json title={answer.title} value={answer.value} />
            </div>
          )}
        </div>
      </Card>
      <Card title="Its way">
        <Journeys traced={traced} empty="What you send here is traced." />
      </Card>
    </>
  );
}
