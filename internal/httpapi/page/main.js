// Joins the polling and the filter to the parts of the page.

import {$} from './dom.js';
import {showEvents} from './events.js';
import {poll} from './poll.js';
import {showQueues} from './queues.js';
import {addressOf, currentRoute} from './route.js';
import {steadily} from './steady.js';
import {showSummary, showUnreachable} from './summary.js';

const filter = $('#filter');
let latest;

function showLists() {
  if (!latest) return;
  const words = filter.value.toLowerCase().split(/\s+/);
  const matches = (...texts) => words.every(word => texts.join(' ').toLowerCase().includes(word));
  showQueues(latest, matches);
  showEvents(latest, matches);
}

filter.value = currentRoute().params.get('filter') ?? '';
filter.oninput = () => {
  history.replaceState(null, '', addressOf({}, {filter: filter.value}));
  showLists();
};

$('#to-events').onclick = event => {
  event.preventDefault(); // the address holds the filter
  $('#events').focus();
};

poll(overview => steadily(() => {
  showSummary(overview);
  latest = overview;
  showLists();
}), error => steadily(() => showUnreachable(error, latest)));
