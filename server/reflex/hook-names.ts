const observerNames = ['onJoin', 'onAccept', 'onRefuse', 'onSettle', 'onDisconnect'] as const;
export const hookNames = [
  'onConnect',
  'authorize',
  'onRegister',
  'onMessage',
  'choose',
  'onDeliver',
  ...observerNames,
] as const;
export type ObserverName = (typeof observerNames)[number];
export type HookName = (typeof hookNames)[number];
