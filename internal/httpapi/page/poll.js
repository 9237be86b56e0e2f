// One loop asks the daemon, so answers cannot arrive out of order.

import {fetchOverview} from './api.js';

const INTERVAL = 2000;

let wake = () => {}, latest;

/** A queue as the latest answer had it. */
export const latestReport = name => latest?.queues.find(queue => queue.name === name);

/** Cuts the wait for the next poll short. */
export const refresh = () => wake();

export async function poll(onOverview, onFailure) {
  for (;;) {
    const woken = new Promise(resolve => { wake = resolve; });
    await fetchOverview().then(overview => onOverview(latest = overview)).catch(onFailure);
    setTimeout(wake, INTERVAL);
    await woken;
  }
}

// Browsers slow the timers of a hidden tab.
document.addEventListener('visibilitychange', refresh);
