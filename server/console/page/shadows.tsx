import type { ShadowSample, ShadowStatus } from '../../../sdk/index.js';
import { addressee, count, nameOf } from './format.js';
import { Badge, Card, Time } from './parts.js';
import { Table } from './table.js';

export function Shadow({ name, shadow }: { name: string; shadow: ShadowStatus }) {
  const { refused, changed, failed, skipped, samples } = shadow;
  return (
    <Card title={`What ${name} would have done`}>
      <p class="lead">
        On this server, this version would have refused <b>{count(refused)}</b>, changed <b>{count(changed)}</b> and
        failed on <b>{count(failed)}</b>. None of that has happened, since it is a shadow.
        {skipped > 0 && ` It could not keep up with ${count(skipped)} more calls.`}
      </p>
      <Table
        rows={samples}
        keyOf={(_, index) => String(index)}
        empty="No samples yet."
        columns={[
          [
            'Decision',
            ({ decision }) => (
              <Badge tone={/rejected|failed/.test(decision) ? 'bad' : 'warn'}>
                <span class="unbroken">would have {decision}</span>
              </Badge>
            ),
          ],
          ['Hook', ({ hook }) => hook],
          ['What', subjectOf, 'wide'],
          ['Who', whoOf],
          ['Detail', ({ detail }) => detail, 'wide'],
          ['When', ({ at }) => <Time at={at} />, 'figures'],
        ]}
      />
    </Card>
  );
}

function subjectOf({ operation, message, service }: ShadowSample) {
  const parts = [operation, message && `${message.event} for ${addressee(message.to)}`, service && `at ${service}`];
  return (
    <>
      {parts.filter(Boolean).join(' ')} {message?.id && <code class="quiet">{message.id}</code>}
    </>
  );
}

function whoOf({ user, message, namespace }: ShadowSample): string {
  return [user ?? (message?.from && nameOf(message.from)), namespace && `in ${namespace}`].filter(Boolean).join(' ');
}
