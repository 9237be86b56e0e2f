// The view of a queue's dead letters: reads when the address or the user asks, and shows the result.

import {$, setOptionalText} from '../dom.js';
import {plural} from '../format.js';
import {latestReport, refresh} from '../poll.js';
import {addressOf, go} from '../route.js';
import {showCauses} from './causes.js';
import {lastPageOf, showDock} from './dock.js';
import {onSearch, showFilters} from './filters.js';
import {showHead} from './head.js';
import {offerImport} from './import.js';
import {dismissOutcome, jobs, runningJob} from './job.js';
import {clearLetters, showLetters} from './letters.js';
import {causeOf, pageKey, pageOf, read, readingKey} from './reading.js';
import {selection} from './scope.js';

const view = {
  route: {queue: null, params: new URLSearchParams()},
  reading: null,
  progress: null, // of the reading under way
  failure: null, // of the last try to read
  stale: '',
  overview: null,
  unreachable: false,
};
let loading = new AbortController();

function showStatus() {
  const {route, reading, progress, failure} = view, working = Boolean(runningJob());
  if (!route.queue) return;
  showHead({...view, job: runningJob(), report: latestReport(route.queue)});
  // Nothing may be done to letters other than those that the address stands for.
  const behind = !reading || pageKey(reading.route) !== pageKey(route);
  $('#dead').classList.toggle('outdated', Boolean(progress || failure) || working);
  $('#dead').ariaBusy = Boolean(progress);
  $('#read').disabled = $('#search').inert = $('#found').inert = working;
  $('#scope').hidden = working || !reading?.listing.matched;
  for (const button of document.querySelectorAll('#scope .buttons button')) button.disabled = behind || Boolean(progress);
}

function showReading() {
  const {reading} = view, matched = reading?.summary.matched, total = reading?.summary.total;
  $('#found').hidden = !matched;
  setOptionalText($('#no-letters'), reading && !matched && (total ? `None of the ${plural(total, 'dead letter')} matches.` : 'No dead letters.'));
  if (matched) for (const show of [showCauses, showLetters, showDock]) show(reading);
  else clearLetters();
  showStatus();
}

// Nothing moves if it is in sight already.
function scrollToNews(hasTurnedPage) {
  const open = $('.letter:has(.contents)'), title = $('#letters-title');
  if (open) open.scrollIntoView({block: 'nearest'});
  else if (hasTurnedPage && title.getBoundingClientRect().top < $('#dead-head').offsetHeight) title.scrollIntoView();
}

/** Reads the queue, unless the route's page can be had from the earlier reading. */
async function load(earlier) {
  loading.abort();
  const {signal} = loading = new AbortController();
  function report(progress) {
    view.progress = progress;
    showStatus();
  }
  view.failure = null;
  report({});
  try {
    const reading = await read(view.route, earlier, {signal, report});
    if (signal.aborted) return;
    if (pageOf(view.route) > lastPageOf(reading)) location.replace(addressOf(view.route, {page: lastPageOf(reading)}));
    if (reading.summary !== earlier?.summary) view.stale = '';
    Object.assign(view, {reading: {...reading, route: view.route}, progress: null});
    showReading();
    scrollToNews(Boolean(earlier));
  } catch (error) {
    if (!signal.aborted) fail(error.name === 'TimeoutError' ? 'the supervisor does not answer' : error.message);
  }
}

function fail(message) {
  loading.abort();
  Object.assign(view, {progress: null, failure: {message, outlived: false}});
  showStatus();
}

export function showDeadLetters(route) {
  const left = view.route;
  view.route = route;
  if (causeOf(route) !== causeOf(left)) selection.clear();
  if (route.queue !== left.queue) {
    dismissOutcome();
    if (route.queue) $('#dead-title').focus();
  }
  if (readingKey(route) !== readingKey(left)) {
    loading.abort();
    selection.clear();
    Object.assign(view, {reading: null, progress: null});
    showFilters(route);
  }
  const {reading} = view, isShown = reading && pageKey(route) === pageKey(reading.route);
  if (isShown) reading.route = route;
  showReading();
  if (isShown) scrollToNews(false);
  if (route.queue && !runningJob() && pageKey(route) !== pageKey(left)) load(reading);
}

export function noteOverview(overview) {
  const report = latestReport(view.route.queue), wasCutOff = view.unreachable || view.overview?.broker.down_since;
  if (view.failure && wasCutOff) view.failure.outlived = true;
  Object.assign(view, {overview, unreachable: false});
  if (view.reading) view.stale = report ? view.reading.whyStale(overview, report) : 'the queue has left the config';
  showStatus();
}

export function noteUnreachable() {
  view.unreachable = true;
  showStatus();
}

jobs.addEventListener('start', () => {
  loading.abort(); // its progress stays set, so that it is taken up again
  showStatus();
});

jobs.addEventListener('end', ({detail: {changes, outcome}}) => {
  const {reading, route} = view;
  if (changes && outcome) {
    selection.clear();
    // The open letter has most likely gone, and is not to be missed.
    view.route = {...route, params: new URLSearchParams([...route.params].filter(([name]) => name !== 'letter'))};
    history.replaceState(null, '', addressOf(view.route));
    refresh();
    load();
  } else if (view.progress) load();
  else if (!reading || pageKey(reading.route) !== pageKey(route)) load(reading);
  else showStatus();
});

$('#read').onclick = () => view.progress ? fail('the reading was cancelled') : load();
onSearch(params => {
  const route = {queue: view.route.queue, params};
  if (addressOf(route) === addressOf(view.route)) load();
  else go(route);
});
offerImport();
