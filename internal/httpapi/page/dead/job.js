// The one piece of work on the dead letters that is under way, and what came of the last.

import {$, setOptionalText, setText} from '../dom.js';
import {number} from '../format.js';
import {readingWords, showProgress} from './head.js';

const banner = $('#job'), stop = $('#job-stop'), bar = $('#job-progress');

/** Tells of each 'start' and 'end'. An end's detail says whether the dead queue may have changed. */
export const jobs = new EventTarget();

let running = null;

export const runningJob = () => running;

function showWords(tone, status, detail) {
  banner.dataset.tone = tone;
  setText($('#job-status'), status);
  setOptionalText($('#job-detail'), detail);
}

function showBanner(isRunning) {
  banner.hidden = false;
  stop.hidden = bar.hidden = !isRunning;
  $('#job-dismiss').hidden = isRunning;
  banner.focus({preventScroll: true});
}

export function showOutcome({tone, status, detail}) {
  showWords(tone, status, detail);
  showBanner(false);
}

export function dismissOutcome() {
  banner.hidden = true;
}

/**
 * Runs work({signal, report}), and shows the outcome that it returns. `counted` is the field of its
 * progress that says how far it is. `broken(error, done, stopped)` gives the outcome if it throws.
 */
export async function runJob({name, doing, counted, count, changes = false, work, broken}) {
  const controller = new AbortController(), opener = document.activeElement;
  let done = 0;
  function report(progress) {
    done = progress[counted] ?? done;
    const total = progress.total || count, isReading = !done && progress.read < progress.of;
    showWords('note', `${doing} ${number(done)} of ${number(total)}…`, (isReading || progress.waiting) && readingWords(progress));
    showProgress(bar, ...isReading ? [progress.read, progress.of] : [done, done && total]);
  }
  running = {name, stop: () => controller.abort()};
  report({});
  showBanner(true);
  jobs.dispatchEvent(new Event('start'));
  const outcome = await work({signal: controller.signal, report})
    .catch(error => broken(error, error.problem?.[counted] ?? done, controller.signal.aborted));
  running = null;
  jobs.dispatchEvent(new CustomEvent('end', {detail: {changes, outcome}}));
  if (outcome) return showOutcome(outcome);
  dismissOutcome();
  opener.focus();
}

stop.onclick = () => running.stop();
$('#job-dismiss').onclick = () => {
  dismissOutcome();
  $('#read').focus();
};
