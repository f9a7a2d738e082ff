import type { EventOptions, Message } from './contract.js';
import type { EventSettings } from './protocol/types.js';
import { after, type Inferred, parse, standardOf } from './standard-schema.js';

export type Handler = NonNullable<EventOptions['handler']>;

type HandlerFor<Schema, Reply> = NonNullable<
  EventOptions<Inferred<Schema, 'output'>, Inferred<Reply, 'input'>>['handler']
>;

/** Events whose handlers' types follow from their schemas. Two mapped types, since each can infer only one thing. */
export type InferredEvents<Schemas, Replies> = {
  [Event in keyof Schemas]:
    | (EventSettings & {
        schema?: Schemas[Event];
        handler?: HandlerFor<Schemas[Event], Replies[Event & keyof Replies]>;
      })
    | undefined;
} & { [Event in keyof Replies]: { reply?: Replies[Event] } | undefined };

export interface EventDefinition<Schema, Reply> extends Omit<EventSettings, 'schema' | 'reply'> {
  schema?: Schema & EventSettings['schema'];
  reply?: Reply & EventSettings['reply'];
  handler: HandlerFor<Schema, Reply>;
}

/** An event with the types that its senders see, which are those of a contract. */
export interface DefinedEvent<Body, Reply> extends EventSettings {
  handler: (this: void, body: Body, message: Message) => Reply | Promise<Reply>;
}

/** Types a handler by its schemas, wherever the event is declared. */
export function defineEvent<Schema, Reply>(
  event: EventDefinition<Schema, Reply>,
): DefinedEvent<Inferred<Schema, 'input'>, Inferred<Reply, 'output'>> {
  return event as never;
}

/** The handler between the library's own checks, or by itself if neither schema is a library's. */
export function checkedHandler({ handler, schema, reply }: EventOptions): Handler {
  const [ofBody, ofReply] = [standardOf(schema), standardOf(reply)];
  if (!ofBody && !ofReply) return handler!;
  return (sent, message) =>
    after(parse(ofBody, sent, 'body'), (body) =>
      after(handler!(body, Object.assign(message, { body })), (result) => parse(ofReply, result, 'reply')),
    );
}
