// A queue's last few minutes, and their charts.

import {$, setAttribute} from './dom.js';

const KEPT = 180_000;
// A chart starts out this wide, so that it shows something soon after the page opens.
const LEAST_SPAN = 20_000;
// The extra poll after an action comes too soon to give a fair rate.
const LEAST_GAP = 1000;
// A held queue fails only now and then, and its figure should not flicker to zero.
const AVERAGED_SAMPLES = 6;

/** Adds a sample, with rates taken from the totals `accepted` and `failed`. A restart or a time with no answers leaves a gap. */
export function record(samples, {backlog, accepted, failed}, overview) {
  const last = samples.at(-1), at = overview.received;
  const continues = overview.continues && last && accepted >= last.accepted && failed >= last.failed;
  if (continues && at - last.at < LEAST_GAP) return;
  if (!continues) samples.push({at, backlog: null, rate: null, errors: null});
  const perSecond = count => count * 1000 / (at - last.at);
  samples.push({
    at, backlog, failed, accepted,
    rate: continues ? perSecond(accepted - last.accepted) : null,
    errors: continues ? perSecond(failed - last.failed) : null,
  });
  while (at - samples[0].at > KEPT) samples.shift();
}

/** Splits the samples at each gap. The last stretch is empty if the present is one. */
function stretchesOf(samples, series) {
  const stretches = [[]];
  for (const sample of samples) {
    if (sample[series] === null) stretches.push([]);
    else stretches.at(-1).push(sample);
  }
  return stretches;
}

export function recentMean(samples, series) {
  const recent = stretchesOf(samples, series).at(-1).slice(-AVERAGED_SAMPLES);
  return recent.length ? recent.reduce((sum, sample) => sum + sample[series], 0) / recent.length : null;
}

/** Draws one series from zero up. */
export function draw(svg, samples, series) {
  const end = samples.at(-1).at, span = Math.max(end - samples[0].at, LEAST_SPAN);
  const peak = Math.max(...samples.map(sample => sample[series]));
  const stretches = peak ? stretchesOf(samples, series).filter(stretch => stretch.length) : [];
  const x = sample => (100 - 100 * (end - sample.at) / span).toFixed(1);
  const y = sample => (20 - 18 * sample[series] / peak).toFixed(1);
  const line = stretch => `M${stretch.map(sample => `${x(sample)},${y(sample)}`).join(' ')}`;
  setAttribute($('.line', svg), 'd', stretches.map(line).join(''));
  setAttribute($('.area', svg), 'd', stretches.map(stretch => `${line(stretch)}V20H${x(stretch[0])}Z`).join(''));
}
