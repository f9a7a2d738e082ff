// Draws the page. It knows nothing of the server.
const KEPT_LINES = 500;
const TYPING_SHOWN_MS = 4000;

export const $ = (id) => document.getElementById(id);
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: 'short', timeStyle: 'short' });
/** For each user who is typing, the timer that ends it. */
const typists = new Map();
let shownRoom;
/** The refused line whose text is in the box. */
let edited;

/** Strings become text nodes, so nothing that a user types is read as HTML. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** In a paragraph of its own, right-to-left text cannot reorder the name or the time. */
const paragraph = (text) => element('p', { dir: 'auto' }, text);

function lineOf({ from, body, position, publishedAt }) {
  const time = element('time', {}, clock.format(publishedAt));
  const line = element('li', {}, element('bdi', {}, from.user), ' ', time, paragraph(body.text));
  line.dataset.position = position;
  return line;
}

const belowView = ({ scrollHeight, scrollTop, clientHeight }) => scrollHeight - scrollTop - clientHeight;
const isAtEnd = () => belowView($('scroller')) < 20;
const scrollToEnd = () => ($('scroller').scrollTop = $('scroller').scrollHeight);

/** Makes a change, and follows it down only for a reader who was at the end. */
function following(change) {
  const wasAtEnd = isAtEnd();
  change();
  if (wasAtEnd) scrollToEnd();
}

// When a phone's keyboard shortens the list, its last visible line stays in view.
let listHeight = 0;
new ResizeObserver(([{ target: list }]) => {
  if (list.clientHeight < listHeight) list.scrollTop += listHeight - list.clientHeight;
  listHeight = list.clientHeight;
}).observe($('scroller'));

export function on(id, type, action) {
  $(id).addEventListener(type, (event) => {
    event.preventDefault();
    if (type !== 'input') $('notice').textContent = '';
    Promise.resolve(action()).catch(showError);
  });
}

export const showError = ({ message }) => void ($('notice').textContent = message);

export function showConnection({ is, reason }) {
  $('connection').textContent = { connecting: 'Reconnecting…', closed: reason?.message }[is] ?? '';
}

export function showChat(name) {
  $('me').textContent = name;
  $('login').hidden = true;
  $('chat').hidden = false;
  $('text').focus();
}

export function showRoom(name, room) {
  shownRoom = room;
  for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.hash === `#${name}` ? 'page' : null;
  for (const id of ['lines', 'people', 'notice']) $(id).replaceChildren();
  for (const line of $('unsent').children) line.hidden = line.dataset.room !== room;
  for (const user of typists.keys()) showTyping(user, false);
  offerEarlier(false);
  scrollToEnd();
}

export function showPeople(members) {
  const names = [...new Set(members.map(({ user }) => user))].sort((a, b) => a.localeCompare(b));
  following(() => $('people').replaceChildren(...names.map((name) => element('li', {}, name))));
}

export function showTyping(user, isTyping = true) {
  clearTimeout(typists.get(user));
  if (isTyping) typists.set(user, setTimeout(showTyping, TYPING_SHOWN_MS, user, false));
  else typists.delete(user);
  const names = [...typists.keys()].join(', ');
  $('typing').textContent = names && `${names} ${typists.size === 1 ? 'is' : 'are'} typing…`;
}

export const oldestPosition = () => $('lines').querySelector('[data-position]')?.dataset.position;

export const offerEarlier = (isOffered) => following(() => ($('earlier').hidden = !isOffered));

export function addLine(message) {
  showTyping(message.from.user, false);
  following(() => {
    while (isAtEnd() && $('lines').children.length >= KEPT_LINES) {
      $('lines').firstChild.remove();
      $('earlier').hidden = false;
    }
    $('lines').append(lineOf(message));
  });
}

/** What the reader sees stays where it is. */
export function addEarlier(messages, hasMore) {
  const before = belowView($('scroller'));
  $('lines').prepend(...messages.map(lineOf));
  $('earlier').hidden = !hasMore;
  $('scroller').scrollTop += belowView($('scroller')) - before;
}

export function showGap() {
  following(() => $('lines').append(element('li', { className: 'gap' }, 'Some lines are missing here.')));
}

export function takeText() {
  const text = $('text').value.trim();
  $('text').value = '';
  if (text !== '') edited?.remove();
  edited = undefined;
  return text;
}

/** Shows a line of one's own until the server has it. It then comes back through the room, like any other. */
export function addUnsent(room, text) {
  const status = element('small', {}, 'Sending…');
  const line = element('li', { className: 'pending' }, status, paragraph(text));
  line.dataset.room = room;
  $('unsent').append(line);
  scrollToEnd();

  const button = (label, onclick) => element('button', { onclick }, label);
  function edit() {
    edited = line;
    $('text').value = text;
    $('text').focus();
  }
  function failed({ message }) {
    line.className = 'failed';
    status.textContent = `Not sent: ${message}`;
    line.append(
      button('Edit', edit),
      ' ',
      button('Discard', () => line.remove()),
    );
    if (room === shownRoom && $('text').value === '') edit();
  }
  return { sent: () => line.remove(), failed: (error) => following(() => failed(error)) };
}

// Lines that wait are only in this page's memory.
addEventListener('beforeunload', (event) => {
  if ($('unsent').querySelector('.pending')) event.preventDefault();
});
