// Joins the polling and the address to the views.

import {mayLeave} from './dead/leaving.js';
import {noteOverview, noteUnreachable, showDeadLetters} from './dead/view.js';
import {$} from './dom.js';
import {showEvents} from './events.js';
import './gesture.js';
import {markKeysStale, refreshKeys, showKeys} from './keys/view.js';
import {poll} from './poll.js';
import {refreshQuestion} from './question.js';
import {focusQueue, showQueues} from './queues.js';
import {showRisks} from './risks.js';
import {addressOf, currentRoute} from './route.js';
import {steadily} from './steady.js';
import {showSummary, showUnreachable} from './summary.js';
import {showTargets} from './targets.js';

const filter = $('#filter');
let latest, shown = {queue: null};

function showLists() {
  if (!latest) return;
  const words = filter.value.toLowerCase().split(/\s+/);
  const matches = (...texts) => words.every(word => texts.join(' ').toLowerCase().includes(word));
  showRisks(latest, [...showQueues(latest, matches), ...showTargets(latest, matches)]);
  showEvents(latest, matches);
}

function followAddress() {
  const route = currentRoute(), left = shown;
  shown = route;
  for (const part of document.querySelectorAll('[data-view]')) part.hidden = part.dataset.view !== route.view;
  for (const back of document.querySelectorAll('.back')) back.href = addressOf({}, {filter: filter.value});
  const routeFor = view => route.view === view ? route : {queue: null, params: new URLSearchParams()};
  showDeadLetters(routeFor('dead'));
  showKeys(routeFor('keys'));
  if (route.queue) return;
  filter.value = route.params.get('filter') ?? '';
  showLists();
  if (left.queue) focusQueue(left);
}

filter.oninput = () => {
  history.replaceState(null, '', addressOf({}, {filter: filter.value}));
  showLists();
};

$('#to-events').onclick = event => {
  event.preventDefault(); // the address holds the filter
  $('#events').focus();
};

addEventListener('hashchange', ({oldURL}) => {
  const {queue, view} = currentRoute();
  if (mayLeave(oldURL, queue === shown.queue && view === shown.view)) followAddress();
});
followAddress();

poll(overview => steadily(() => {
  showSummary(overview);
  latest = overview;
  showLists();
  noteOverview(overview);
  refreshKeys();
  refreshQuestion();
}), error => steadily(() => {
  showUnreachable(error, latest);
  noteUnreachable();
  markKeysStale();
}));
