// Keeps a sender going until as many messages are confirmed as its parent allows.
import { setTimeout as sleep } from 'node:timers/promises';

const IN_FLIGHT = 256;
const REFUSAL_PAUSE_MS = 50;

/** `sendOne` sends a new message, and resolves to whether it was confirmed. */
export function pace(sendOne) {
  let quota = 0;
  let confirmed = 0;
  let inFlight = 0;

  async function send() {
    inFlight++;
    // A new message takes a refused one's place: sending that again would be our duplicate, and not the client's.
    if (await sendOne()) confirmed++;
    else await sleep(REFUSAL_PAUSE_MS);
    inFlight--;
    fill();
  }

  function fill() {
    while (inFlight < IN_FLIGHT && confirmed + inFlight < quota) void send();
  }

  process.on('message', (message) => {
    quota = message.quota;
    fill();
  });
}
