import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import { IsLiveContext } from './liveness.js';
import { type Children, Problem, Time } from './parts.js';

/** An action takes at least this long, or the second half of a double click would hit what has moved into its place. */
const MIN_BUSY_MS = 500;

export interface Actions {
  /** One is under way, or the server could not take one now. */
  isBlocked: boolean;
  /** How many have ended. A list that has this among its inputs is read again after each. */
  ended: number;
  outcome: { text?: string; error?: Error; at?: number };
  /** Does nothing while it is blocked. Text that `work` resolves to, or what it throws, is the outcome. */
  run(this: void, work: () => unknown): void;
  /** Forgets the outcome, and that there has just been an action. */
  reset(this: void): void;
}

/** The actions of one list or form, which run one at a time. */
export function useActions(): Actions {
  const isLive = useContext(IsLiveContext);
  const [state, setState] = useState({ ended: 0, outcome: {} });
  const update = (change: Partial<typeof state>) => setState((last) => ({ ...last, ...change }));
  // Not state, which a second click could arrive ahead of.
  const busy = useRef<{ isRunning: boolean; timer?: number }>({ isRunning: false }).current;
  const isBlocked = () => !isLive || busy.isRunning || busy.timer !== undefined;
  const endPause = () => {
    clearTimeout(busy.timer);
    busy.timer = undefined;
    update({});
  };
  const reset = () => {
    endPause();
    update({ outcome: {} });
  };
  // What failed with the connection is past once that is back.
  useEffect(() => {
    if (isLive) update({ outcome: {} });
  }, [isLive]);

  const run = async (work: () => unknown) => {
    Object.assign(busy, { isRunning: true, timer: setTimeout(endPause, MIN_BUSY_MS) });
    update({ outcome: {} });
    let outcome: Actions['outcome'];
    try {
      const text = await work();
      outcome = typeof text === 'string' ? { text } : {};
    } catch (error) {
      outcome = { error: error as Error, at: Date.now() };
    }
    busy.isRunning = false;
    setState(({ ended }) => ({ ended: ended + 1, outcome }));
  };
  return { ...state, isBlocked: isBlocked(), run: (work) => void (isBlocked() || run(work)), reset };
}

interface ActionProps extends Children {
  actions: Actions;
  work: () => Promise<string>;
  /** Asked first. */
  question?: string;
  disabled?: boolean;
}

const isRepeat = (click: MouseEvent) => click.detail > 1;

// These buttons are not `disabled`, which would take the keyboard's focus away.

export function Action({ actions, work, question, disabled = false, children }: ActionProps) {
  const isOff = disabled || actions.isBlocked;
  const onClick = (click: MouseEvent) => {
    if (!isOff && !isRepeat(click) && (question === undefined || confirm(question))) actions.run(work);
  };
  return (
    <button aria-disabled={isOff} onClick={onClick}>
      {children}
    </button>
  );
}

export function Outcome({ actions: { outcome, reset } }: { actions: Actions }) {
  return (
    <div class="outcome">
      <p role="status">{outcome.text}</p>
      {outcome.error && (
        <Problem error={outcome.error}>
          <span class="quiet">
            <Time at={outcome.at} />
          </span>
          <button type="button" onClick={reset}>
            Dismiss
          </button>
        </Problem>
      )}
    </div>
  );
}

interface FormProps extends Children {
  action: string;
  /** What it throws is shown in the form, until a field is changed. */
  onSubmit: (fields: Record<string, string>) => unknown;
}

export function Form({ action, onSubmit, children }: FormProps) {
  const actions = useActions();
  return (
    <form
      onInput={actions.reset}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = Object.fromEntries(new FormData(event.currentTarget) as never) as Record<string, string>;
        actions.run(() => onSubmit(fields));
      }}
    >
      {children}
      <button
        class="primary"
        aria-disabled={actions.isBlocked}
        onClick={(click) => isRepeat(click) && click.preventDefault()}
      >
        {action}
      </button>
      <Outcome actions={actions} />
    </form>
  );
}
