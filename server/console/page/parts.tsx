import type { ComponentChildren, JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { HandlerError } from '../../../sdk/index.js';
import { clock, day, json } from './format.js';

const MAX_SHOWN_CHARACTERS = 20_000;

export type Children = { children?: ComponentChildren };
export type Tone = 'good' | 'warn' | 'bad' | 'note' | 'plain';

export function Card({ title, tools, children }: Children & { title: string; tools?: ComponentChildren }) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {tools}
      </header>
      {children}
    </section>
  );
}

export function Badge({ tone = 'plain', children }: Children & { tone?: Tone }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** Every error banner. Without `error` or children it shows nothing. */
export function Problem({ error, children }: Children & { error?: { code?: string; message: string } }) {
  if (error === undefined && !children) return null;
  return (
    <div class="problem" role="alert">
      {error?.code && <b>{error.code} </b>}
      {error?.message} {children}
    </div>
  );
}

/** Every point in time, with its date, in the browser's time zone. */
export function Time({ at }: { at: number | undefined }) {
  if (at === undefined) return <span class="quiet">–</span>;
  const date = new Date(at);
  if (Number.isNaN(date.getTime())) return <span>never</span>;
  return (
    <time dateTime={date.toISOString()} title={date.toString()}>
      <span>{day(at)}</span> <span>{clock(at)}</span>
    </time>
  );
}

/** Why something failed, cut to a few lines. The whole belongs in its row's detail. */
export function Reason({ code, message }: { code: string; message: string }) {
  return (
    <span class="clamped">
      <Badge tone="bad">{code}</Badge> {message}
    </span>
  );
}

/** A long one is cut until the rest is asked for. */
export function Json({ title, value }: { title?: string; value: unknown }) {
  const [limit, setLimit] = useState(MAX_SHOWN_CHARACTERS);
  const text = useMemo(() => json(value, limit), [value, limit]);
  return (
    <>
      {title && <h3>{title}</h3>}
      <pre tabIndex={0}>{text.length > limit ? `${text.slice(0, limit)}…` : text || '(none)'}</pre>
      {text.length > limit && <button onClick={() => setLimit(Infinity)}>Show the rest</button>}
    </>
  );
}

/** What a handler threw, as Node would print it. */
export function Stack({ error }: { error: HandlerError | undefined }) {
  if (error === undefined) return null;
  const texts = [error, ...(error.causes ?? [])].map(({ message, code, stack = '' }) =>
    [code && `[${code}] `, stack.includes(message) ? stack : `${message}\n${stack}`.trim()].join(''),
  );
  return (
    <>
      <h3>Error</h3>
      <pre tabIndex={0}>{texts.join('\nCaused by ')}</pre>
    </>
  );
}

/** Its content is made only while it is open. */
export function Disclosure({ summary, children }: Children & { summary: ComponentChildren }) {
  const [open, setOpen] = useState(false);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>{summary}</summary>
      {open && children}
    </details>
  );
}

export function Field({ label, ...input }: { label: string } & JSX.IntrinsicElements['input']) {
  return (
    <label>
      {label}
      <input spellcheck={false} {...input} />
    </label>
  );
}
