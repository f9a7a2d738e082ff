// All that talks to the server. view.js draws the page.
import { connect } from '/reflexmq.js';
import * as view from '/view.js';

const { $ } = view;
const ROOMS = ['lobby', 'random'];
const PAGE_LINES = 50;
const TYPING_EVERY_MS = 2000;

let me, room, visit;
let sending = Promise.resolve();
let typedAt = 0;

async function fetchToken(name) {
  const response = await fetch(`/login?${new URLSearchParams({ name })}`, { method: 'POST' });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

async function logIn(name) {
  // Asked once here, so that a refused name is reported at once: connect() would keep trying.
  await fetchToken(name);
  me = await connect({ servers: `${location.origin}/mq`, token: () => fetchToken(name) });
  me.on('state', view.showConnection);
  sessionStorage.setItem('name', name);
  view.showChat(name);
  addEventListener('hashchange', () => void enterRoom().catch(view.showError));
  await enterRoom();
}

/** Enters the room in the URL. During an outage the join waits, and the old room is left at once all the same. */
async function enterRoom() {
  const name = ROOMS.find((one) => location.hash === `#${one}`) ?? ROOMS[0];
  room = `chat/${name}`;
  visit?.abort();
  const { signal } = (visit = new AbortController());
  view.showRoom(name, room);
  try {
    await me.join(room, {
      last: PAGE_LINES,
      events: { say: onLine, typing: (_, { from }) => view.showTyping(from.user) },
      onMembers: view.showPeople,
      onGap: view.showGap,
      onRemoved: view.showError,
      signal,
    });
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

function onLine(_, message) {
  // If the server cannot say whether there are earlier lines, the button is offered.
  if (view.oldestPosition() === undefined) checkEarlier(message.position).catch(() => view.offerEarlier(true));
  view.addLine(message);
}

async function checkEarlier(before) {
  const asked = visit;
  const lines = await me.history(room, { before, limit: 1 });
  if (visit === asked && view.oldestPosition() === before) view.offerEarlier(lines.length > 0);
}

async function loadEarlier() {
  const [asked, before] = [visit, view.oldestPosition()];
  const lines = await me.history(room, { before, limit: PAGE_LINES });
  // Meanwhile the room may have changed, or another click may have been answered.
  if (visit !== asked || view.oldestPosition() !== before) return;
  view.addEarlier(lines, lines.length === PAGE_LINES);
}

function say() {
  const text = view.takeText();
  if (text === '') return;
  const to = room;
  const line = view.addUnsent(to, text);
  // One at a time, so that a line that waits for the rate limit is not overtaken.
  sending = sending.then(() => publish(to, text)).then(line.sent, line.failed);
  typedAt = 0;
}

/** The client waits out an outage by itself. Waiting out the rate limit is up to the page. */
async function publish(to, text) {
  for (;;) {
    try {
      return await me.publish(to, 'say', { text });
    } catch (error) {
      if (error.retryAfterMs === undefined) throw error;
      await new Promise((resolve) => setTimeout(resolve, error.retryAfterMs));
    }
  }
}

function tellTyping() {
  if (me.state.is !== 'open' || Date.now() - typedAt < TYPING_EVERY_MS) return;
  typedAt = Date.now();
  // Nobody misses one that is lost.
  me.publish(room, 'typing', {}, { delivery: 'transient', excludeSelf: true }).catch(() => {});
}

view.on('login', 'submit', async () => {
  $('login').inert = true;
  try {
    await logIn($('name').value.trim());
  } finally {
    $('login').inert = false;
    if (!$('login').hidden) $('name').focus();
  }
});
view.on('logout', 'click', () => {
  sessionStorage.removeItem('name');
  location.reload();
});
view.on('earlier', 'click', loadEarlier);
view.on('say', 'submit', say);
view.on('text', 'input', tellTyping);

$('name').value = sessionStorage.getItem('name') ?? '';
if ($('name').value !== '') $('login').requestSubmit();
