// A queue's last few minutes, and their charts.

import {$, setAttribute} from './dom.js';

const KEPT = 180_000;
// A chart starts out this wide, so that it shows something soon after the page opens.
const LEAST_SPAN = 20_000;
// The extra poll after an action comes too soon to give a fair rate.
const LEAST_GAP = 1000;
// A held queue fails only now and then, and its figure should not flicker to zero.
const AVERAGED_SAMPLES = 6;

/** Adds a sample, with rates taken from the totals. A rate is null at first, and across a restart. */
export function record(samples, backlog, totals, at) {
  const last = samples.at(-1), failed = totals.retry + totals.hold + totals.dead;
  if (last && at - last.at < LEAST_GAP) return;
  const comparable = last && totals.ack >= last.accepted && failed >= last.failed;
  const perSecond = count => count * 1000 / (at - last.at);
  samples.push({
    at, backlog, failed, accepted: totals.ack,
    rate: comparable ? perSecond(totals.ack - last.accepted) : null,
    errors: comparable ? perSecond(failed - last.failed) : null,
  });
  while (at - samples[0].at > KEPT) samples.shift();
}

export function recentMean(samples, series) {
  const values = samples.slice(-AVERAGED_SAMPLES).map(sample => sample[series]).filter(value => value !== null);
  return values.length ? values.reduce((sum, value) => sum + value) / values.length : null;
}

/** Draws one series from zero up, as far back as it is known without a break. */
export function draw(svg, samples, series) {
  const end = samples.at(-1).at, span = Math.max(end - samples[0].at, LEAST_SPAN);
  const known = samples.slice(samples.findLastIndex(sample => sample[series] === null) + 1);
  const peak = Math.max(0, ...known.map(sample => sample[series]));
  const x = sample => (100 - 100 * (end - sample.at) / span).toFixed(1);
  const y = sample => (20 - 18 * sample[series] / peak).toFixed(1);
  const line = peak ? known.map(sample => `${x(sample)},${y(sample)}`).join(' ') : '';
  setAttribute($('polyline', svg), 'points', line);
  setAttribute($('polygon', svg), 'points', line && `${x(known[0])},20 ${line} 100,20`);
}
