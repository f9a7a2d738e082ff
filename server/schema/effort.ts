/** The time that all slow work on bodies has taken. Ordinary bodies never come here, and so cost no look at the clock. */
export const effort = { ms: 0 };

export function withEffort<T>(work: () => T): T {
  const start = performance.now();
  try {
    return work();
  } finally {
    effort.ms += performance.now() - start;
  }
}
