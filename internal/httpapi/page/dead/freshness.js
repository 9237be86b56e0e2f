// Whether a reading still tells the truth, judged by the overview: reading again is work for the broker.

import {number, plural} from '../format.js';

// The broker's count lags. Only a difference that lasts means anything.
const COUNT_SETTLES_IN = 12_000;

/**
 * Takes the queue's report from before a reading that found total letters. Returns a function that
 * is given each later overview and report, and returns why the reading is stale, or nothing.
 */
export function freshnessOf(before, total) {
  let hadOutage = false, explained = Math.max(total, before.dead), differsSince = null;
  return ({broker, received}, {dead, totals}) => {
    hadOutage ||= Boolean(broker.down_since);
    if (dead === total) explained = total;
    differsSince = dead === null || dead === total ? null : differsSince ?? received;

    const died = totals.dead - before.totals.dead;
    if (died > 0) return `${plural(died, 'more letter')} died since`;
    if (died < 0) return 'the supervisor has restarted';
    if (dead > explained || received - (differsSince ?? received) > COUNT_SETTLES_IN) return `the broker now counts ${number(dead)}`;
    return hadOutage ? 'the broker was out of reach meanwhile' : '';
  };
}
