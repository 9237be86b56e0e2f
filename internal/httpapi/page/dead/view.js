// The view of a queue's dead letters: reads when the address or the user asks, and shows the result.

import {whyFailed} from '../api.js';
import {$, setOptionalText, setText} from '../dom.js';
import {plural} from '../format.js';
import {latestReport, refresh} from '../poll.js';
import {addressOf, currentRoute, go} from '../route.js';
import {showCauses} from './causes.js';
import {lastPageOf, showDock} from './dock.js';
import {filterOf, onSearch, showFilters} from './filters.js';
import {showHead} from './head.js';
import {offerImport} from './import.js';
import {dismissOutcome, jobs, runningJob} from './job.js';
import {clearLetters, showLetters} from './letters.js';
import {PAGE_SIZE, causeOf, letterOf, lists, pageKey, pageOf, read, readingKey} from './reading.js';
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
  $('#scope-stale').hidden = !view.stale || Boolean(progress);
  $('#scope').hidden = working || !reading?.listing.matched;
  for (const button of document.querySelectorAll('#scope .buttons button')) button.disabled = behind || Boolean(progress);
}

function showMissingLetter(reading) {
  const note = $('#letter-gone'), letter = reading && letterOf(reading.route);
  note.hidden = !letter || lists(reading, letter);
  if (note.hidden) return;
  const isNarrowed = filterOf(reading.route).length > 0 || Boolean(causeOf(reading.route));
  setText($('span', note), `The letter of this link ${isNarrowed ? 'is not among these' : 'has left the dead queue'}.`);
  Object.assign($('a', note), {hidden: !isNarrowed, href: addressOf({queue: reading.route.queue}, {letter})});
}

function showReading() {
  const {reading} = view, matched = reading?.summary.matched, total = reading?.summary.total;
  $('#found').hidden = !matched;
  setOptionalText($('#no-letters'), reading && !matched && (total ? `None of the ${plural(total, 'dead letter')} matches.` : 'No dead letters.'));
  if (matched) for (const show of [showCauses, showLetters, showDock]) show(reading);
  else clearLetters();
  showMissingLetter(reading);
  showStatus();
}

// Nothing moves if it is in sight already.
function scrollToNews(hasTurnedPage) {
  const open = $('.letter:has(.contents)'), title = $('#letters-title');
  if (open) open.scrollIntoView({block: 'nearest'});
  else if (hasTurnedPage && title.getBoundingClientRect().top < $('#dead-head').offsetHeight) title.scrollIntoView();
}

/** Changes the address with no step in the history. */
function correctAddress(changes) {
  history.replaceState(null, '', addressOf(view.route, changes));
  view.route = currentRoute();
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
    const reading = await read(view.route, earlier, selection, {signal, report});
    if (signal.aborted) return;
    const {offset} = reading.listing, page = Math.min(Math.floor(offset / PAGE_SIZE) + 1, lastPageOf(reading));
    if (page !== pageOf(view.route)) correctAddress({page: page > 1 && page});
    if (offset !== (page - 1) * PAGE_SIZE) return load(reading); // the address was past the last page
    if (reading.summary !== view.reading?.summary) view.stale = '';
    Object.assign(view, {reading: {...reading, route: view.route}, progress: null});
    showReading();
    scrollToNews(Boolean(earlier));
  } catch (error) {
    if (!signal.aborted) fail(whyFailed(error));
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
  if (!route.queue || runningJob()) return;
  const letter = letterOf(route), isLinkToOther = reading && letter && letter !== letterOf(left) && !lists(reading, letter);
  if (isLinkToOther) load();
  else if (pageKey(route) !== pageKey(left)) load(reading);
}

export function noteOverview(overview) {
  const wasCutOff = view.unreachable || view.overview?.broker.down_since;
  if (view.failure && wasCutOff) view.failure.outlived = true;
  Object.assign(view, {overview, unreachable: false});
  if (view.reading) view.stale = view.reading.whyStale(overview);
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
    correctAddress({letter: null}); // it has most likely gone, and is not to be missed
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
