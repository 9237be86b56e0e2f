// What the row of a queue and that of a publish target have in common.

import {$, setAttribute, setText, setTime} from './dom.js';
import {age, clock, figure} from './format.js';
import {toneOf} from './states.js';
import {draw, recentMean, record} from './trend.js';

export function showState(row, report, hint, now) {
  setAttribute(row, 'data-tone', toneOf(report));
  setText($('.state', row), report.state);
  setText($('.reason', row), report.reason);
  setTime($('.since', row), report.since, `for ${age(report.since, now)}${hint && `, since ${clock(report.since)}`}`);
  setText($('.hint', row), hint);
  $('.advice', row).hidden = !hint;
}

/** Returns a function that fills a row's five columns. `accepted` and `failed` are totals, which become rates. */
export function figuresOf(row) {
  const samples = [];
  return ({backlog, accepted, failed, waiting, dead}, overview) => {
    record(samples, {backlog, accepted, failed}, overview);
    const rate = recentMean(samples, 'rate'), errors = recentMean(samples, 'errors');
    for (const [series, value] of Object.entries({backlog, rate, errors, waiting, dead})) {
      const cell = $(`.${series} dd`, row), chart = $('svg', cell);
      cell.classList.toggle('muted', !value);
      setText($('span', cell), figure(value));
      if (chart) draw(chart, samples, series);
    }
  };
}
