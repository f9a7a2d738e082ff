let due: (() => void)[] = [];

/** Runs `task` once every readable socket has had its say. All tasks of one turn of the event loop share an immediate. */
export function afterTurn(task: () => void): void {
  if (due.push(task) === 1) setImmediate(runDue);
}

function runDue(): void {
  const tasks = due;
  due = [];
  for (const task of tasks) task();
}
