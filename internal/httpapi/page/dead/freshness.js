// Whether a reading still tells the truth, judged by the overview: reading again is work for the broker.

import {reportIn} from '../api.js';
import {number, plural} from '../format.js';

// The broker's count lags. Only a difference that lasts means anything.
const COUNT_SETTLES_IN = 12_000;

function changeSince(readAt, change) {
  if (!change || Date.parse(change.started_at) <= Date.parse(readAt) || change.ended && !change.done) return '';
  return `the ${change.action} by ${change.by} ${change.ended ? 'has ended' : 'is'} at ${number(change.done)} of ${number(change.total)}`;
}

/** Takes the overview from before a listing. Returns a function that says for each later one why the listing is stale, or nothing. */
export function freshnessOf(queue, earlier, {total, read_at}) {
  const before = reportIn(earlier, queue);
  let hadOutage = false, explained = Math.max(total, before.dead), differsSince = null, changed = '';
  return overview => {
    const report = reportIn(overview, queue);
    if (!report) return 'the queue has left the config';
    const {broker, received} = overview, {dead, totals} = report;
    const died = totals.dead - before.totals.dead;
    hadOutage ||= Boolean(broker.down_since);
    changed = changeSince(read_at, overview.dead_changes[queue]) || changed && 'they have been changed since';
    if (dead === total) explained = total;
    differsSince = dead === null || dead === total ? null : differsSince ?? received;

    if (overview.started_at !== earlier.started_at) return 'the supervisor has restarted';
    if (changed) return changed;
    if (died > 0) return `${plural(died, 'more letter')} died since`;
    if (dead > explained || received - (differsSince ?? received) > COUNT_SETTLES_IN) return `the broker now counts ${number(dead)}`;
    return hadOutage ? 'the broker was out of reach meanwhile' : '';
  };
}
