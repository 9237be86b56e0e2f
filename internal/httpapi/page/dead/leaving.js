// The ways out of the view, which ask first while a job runs or an edit is unsent.

import {$} from '../dom.js';
import {ask, withdrawQuestion} from '../question.js';
import {currentRoute, go} from '../route.js';
import {toast} from '../toast.js';
import {hasUnsentEdit} from './editor.js';
import {jobs, runningJob} from './job.js';

/** Resolves to whether the job was stopped. */
async function askToStop(yes) {
  const job = runningJob();
  const text = 'What has been done stays done, and no letter is lost.';
  if (!await ask({title: `Stop the ${job.name}?`, text, yes, no: 'Keep going', dangerous: true})) return false;
  const ended = new Promise(resolve => jobs.addEventListener('end', resolve, {once: true}));
  job.stop();
  return (await ended).detail;
}

async function stopAndLeave() {
  const stopped = await askToStop('Stop and leave');
  if (!stopped) return;
  if (stopped.outcome) toast(stopped.outcome.status);
  history.back();
}

/** The address has already changed. This closes what was asked about the old one, or puts it back and asks. */
export function mayLeave(oldURL, staysInView) {
  const endsJob = runningJob() && !staysInView, mustStay = endsJob || hasUnsentEdit();
  if (mustStay) history.pushState(null, '', oldURL);
  if (!endsJob) for (const dialog of document.querySelectorAll('dialog')) dialog.close(); // the editor then asks
  else if (!$('#question').open) stopAndLeave();
  return !mustStay;
}

jobs.addEventListener('end', withdrawQuestion);

addEventListener('beforeunload', event => {
  if (runningJob() || hasUnsentEdit()) event.preventDefault();
});

addEventListener('keydown', event => {
  const route = currentRoute();
  if (event.key !== 'Escape' || route.view !== 'dead' || $('dialog[open]') || event.target.matches('input:not([type=checkbox])')) return;
  event.preventDefault(); // or the same key would close the question
  if (runningJob()) askToStop('Stop');
  else if (route.params.has('letter')) go(route, {letter: null});
  else $('#dead-back').click();
});
