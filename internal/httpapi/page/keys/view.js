// The view of a queue's keys: reads them after each overview, and says how current they are.

import {UNREACHABLE, fetchKeys, whyFailed} from '../api.js';
import {$, setAttribute, setOptionalText, setText} from '../dom.js';
import {clock} from '../format.js';
import {latestReport} from '../poll.js';
import {refreshQuestion} from '../question.js';
import {toneOf} from '../states.js';
import {steadily} from '../steady.js';
import {savedToken} from '../token.js';
import {showKeyList} from './list.js';

// Each visit has its own, so that a late answer cannot land in the next.
let visit = {queue: null};

function statusOf({report, readAt, failure, loading}) {
  if (savedToken() === null && !loading) return ['note', 'Keys come from messages, so they need the admin token.'];
  if (failure) return ['bad', report ? `Stale: read at ${clock(readAt)}, and ${failure}.` : `Could not read them: ${failure}.`];
  return report ? ['quiet', 'Live, as this process sees them'] : ['note', 'Reading…'];
}

function show() {
  if (!visit.queue) return;
  const hasToken = savedToken() !== null, queue = latestReport(visit.queue);
  if (!hasToken) visit.report = null;
  const [tone, words] = statusOf(visit);
  setText($('#keys-queue'), visit.queue);
  setOptionalText($('#keys-state'), queue?.state);
  if (queue) setAttribute($('#keys-state'), 'data-tone', toneOf(queue));
  setAttribute($('#keys-reading'), 'data-tone', tone);
  setText($('#keys-status'), words);
  $('#keys-unlock').hidden = hasToken;
  $('#keys').classList.toggle('stale', Boolean(visit.failure));
  steadily(() => showKeyList(visit.report));
  refreshQuestion();
  if (visit.failure !== UNREACHABLE) document.title = `Keys of ${$('#keys-queue').textContent} · Supervisor`;
}

async function load() {
  const own = visit;
  if (own.loading) return;
  own.loading = true;
  show();
  try {
    Object.assign(own, {report: await fetchKeys(own.queue), readAt: Date.now(), failure: null});
  } catch (error) {
    own.failure = whyFailed(error);
  }
  own.loading = false;
  show();
}

export function showKeys({queue}) {
  if (queue === visit.queue) return;
  visit = {queue, report: null, failure: null, loading: false};
  if (!queue) return;
  $('#keys-title').focus();
  load();
}

/** Only the user brings up the question for the token. */
export function refreshKeys() {
  if (visit.queue && savedToken() !== null) load();
  show();
}

export function markKeysStale() {
  visit.failure = UNREACHABLE;
  show();
}

$('#keys-unlock').onclick = () => {
  $('#keys-title').focus(); // the button is about to go
  visit.failure = null;
  load();
};
$('#forget-token').addEventListener('click', show);

addEventListener('keydown', event => {
  if (event.key === 'Escape' && visit.queue && !$('dialog[open]')) $('#keys-back').click();
});
