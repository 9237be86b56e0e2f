// The bar above the dead letters: whose they are, and how current.

import {$, setAttribute, setOptionalText, setText} from '../dom.js';
import {clock, number, plural} from '../format.js';
import {toneOf} from '../states.js';

export function showProgress(bar, value, max) {
  if (max) Object.assign(bar, {max, value});
  else bar.removeAttribute('value');
}

export function readingWords({read, of, waiting}) {
  if (waiting) return `Waiting for ${waiting}…`;
  return of ? `Reading ${number(read)} of ${number(of)}…` : 'Reading…';
}

function statusOf({overview, unreachable, reading, progress, failure, stale, job}) {
  const outage = unreachable ? 'the supervisor does not answer' : overview?.broker.down_since && 'the broker cannot be reached';
  // A job holds the letters, so the broker's count says nothing meanwhile.
  if (job) return outage ? ['bad', `The ${job.name} may be held up: ${outage}.`, 'Read again'] : ['note', `The ${job.name} is under way.`, 'Read again'];
  if (progress) return outage ? ['bad', `Trying to read, but ${outage}.`, 'Cancel'] : ['note', readingWords(progress), 'Cancel'];
  const readAt = reading && clock(reading.listing.read_at);
  if (failure) {
    const age = reading ? ` Shown as of ${readAt}.` : '';
    if (failure.outlived && !outage) return ['warn', `Not read during the outage, which is over.${age}`, 'Try again'];
    return ['bad', `Could not read them: ${outage || failure.message}.${age}`, 'Try again'];
  }
  if (!reading) return ['quiet', '', 'Read again'];
  if (outage || stale) return [outage ? 'bad' : 'warn', `Stale: read at ${readAt}, and ${outage || stale}.`, 'Read again'];
  return ['quiet', `${plural(reading.listing.total, 'dead letter')}, read at ${readAt}`, 'Read again'];
}

export function showHead(view) {
  const {route, report, progress} = view, [tone, words, action] = statusOf(view);
  setText($('#dead-queue'), route.queue);
  setAttribute($('#dead-title'), 'title', $('#dead-queue').textContent);
  setOptionalText($('#dead-state'), report?.state);
  if (report) setAttribute($('#dead-state'), 'data-tone', toneOf(report));
  setAttribute($('#reading'), 'data-tone', tone);
  setText($('#reading-status'), words);
  setText($('#read'), action);
  $('#reading-progress').hidden = !progress || Boolean(view.job);
  showProgress($('#reading-progress'), progress?.read, progress?.of);
  if (!view.unreachable) document.title = `Dead letters of ${$('#dead-queue').textContent} · Supervisor`;
}
