// One loop asks the daemon, so answers cannot arrive out of order.

import {fetchOverview, reportIn} from './api.js';

const INTERVAL = 2000;
// Answers are further apart than this only in a hidden tab, or after the computer has slept.
const LONGEST_SILENCE = 30_000;

let wake = () => {}, latest, hasFailed = false, next = Promise.withResolvers();

/** A queue as the latest answer had it. */
export const latestReport = name => latest && reportIn(latest, name);

/** Resolves once another answer has come. */
export const nextOverview = () => next.promise;

/** Cuts the wait for the next poll short. */
export const refresh = () => wake();

/** `continues` says that it follows the last with no gap, and from the same process. */
function publish(overview) {
  const continues = !hasFailed && overview.started_at === latest?.started_at && overview.now - latest.now < LONGEST_SILENCE;
  latest = {...overview, continues};
  hasFailed = false;
  next.resolve();
  next = Promise.withResolvers();
  return latest;
}

export async function poll(onOverview, onFailure) {
  for (;;) {
    const woken = new Promise(resolve => { wake = resolve; });
    await fetchOverview().then(publish).then(onOverview).catch(error => {
      hasFailed = true;
      onFailure(error);
    });
    setTimeout(wake, INTERVAL);
    await woken;
  }
}

// Browsers slow the timers of a hidden tab.
document.addEventListener('visibilitychange', refresh);
