// The ways out of the view, which ask first while a job runs.

import {$, toast} from '../dom.js';
import {addressOf, currentRoute, go} from '../route.js';
import {jobs, runningJob} from './job.js';
import {ask, withdrawQuestion} from './question.js';

/** Resolves to whether the job was stopped. */
async function askToStop(yes) {
  const job = runningJob();
  const text = 'What has been done stays done, and no letter is lost.';
  if (!await ask({title: `Stop the ${job.name}?`, text, yes, no: 'Keep going', dangerous: true})) return false;
  const ended = new Promise(resolve => jobs.addEventListener('end', resolve, {once: true}));
  job.stop();
  return (await ended).detail;
}

/** The address has already changed. While a job runs, this puts it back and asks. */
export function mayLeave(route) {
  if (!runningJob()) {
    for (const dialog of document.querySelectorAll('dialog')) dialog.close();
    return true;
  }
  history.pushState(null, '', addressOf(route));
  if ($('#question').open) return false;
  askToStop('Stop and leave').then(stopped => {
    if (!stopped) return;
    if (stopped.outcome) toast(stopped.outcome.status);
    history.back();
  });
  return false;
}

jobs.addEventListener('end', withdrawQuestion);

addEventListener('beforeunload', event => {
  if (runningJob()) event.preventDefault();
});

addEventListener('keydown', event => {
  const route = currentRoute();
  if (event.key !== 'Escape' || route.view !== 'dead' || $('dialog[open]') || event.target.matches('input:not([type=checkbox])')) return;
  event.preventDefault(); // or the same key would close the question
  if (runningJob()) askToStop('Stop');
  else if (route.params.has('letter')) go(route, {letter: null});
  else $('#dead-back').click();
});
