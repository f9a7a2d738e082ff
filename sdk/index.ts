export { connect, purgeOutbox } from './connect.js';
export { ReflexError } from './protocol/errors.js';
export { defineEvent } from './typed-events.js';

export type { CloseOptions, ServiceEvents, State } from './client.js';
export type {
  AnyContract,
  EventOptions,
  JobId,
  Message,
  PulledMessage,
  RequestOptions,
  RunningMessage,
  SendOptions,
  StepOptions,
  SubmitOptions,
} from './contract.js';
export type { ConnectOptions, DirectOptions, OutboxOptions } from './options.js';
export type { ErrorCode, Failure } from './protocol/errors.js';
export type * from './protocol/admin.js';
export type { ClearFilter, Job, JobPage, JobQuery, ScheduleInfo } from './protocol/jobs.js';
export type * from './protocol/pools.js';
export type { Profile, ProfileFields, Properties } from './protocol/profile.js';
export type { HistoryOptions, Keep, Member, Published, RoomInfo, RoomMessage } from './protocol/rooms.js';
export type { ServerEntry } from './protocol/servers-list.js';
export type {
  DeadLetter,
  DeadLetterMatch,
  DeadLetterProfile,
  Delivery,
  DisconnectMode,
  Envelope,
  HandlerError,
  Headers,
  JobStatus,
  JsonSchema,
  MessageProfile,
  Processing,
  Sender,
  Sent,
  ServiceChange,
  ServiceInfo,
  Undeliverable,
  WaitingEnvelope,
} from './protocol/types.js';
export type { JoinOptions, PublishOptions, Room, RoomListener } from './rooms/options.js';
export type { Service } from './service.js';
export type { ServerInfo } from './session.js';
