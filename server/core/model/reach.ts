/** Whose mail a call may see and change. */
export interface Reach {
  readonly namespace: string;
  readonly user: string | undefined;
  /** An administrator reaches all of its namespace. */
  readonly all?: boolean | undefined;
}

export function reaches({ namespace, user, all }: Reach, owner: { namespace: string; user?: string }): boolean {
  return owner.namespace === namespace && (all === true || owner.user === user);
}
