// Replay, download and drop, for the letters of a scope.

import {parseExactly} from '../api.js';
import {$} from '../dom.js';
import {plural} from '../format.js';
import {latestReport} from '../poll.js';
import {ask} from '../question.js';
import {hindranceOf} from '../states.js';
import {drop, exportLines, replay} from './calls.js';
import {runJob} from './job.js';
import {brokenOutcome, sentOutcome, takenOutcome} from './outcome.js';

const STILL_DEAD = 'what is left is listed here';

// The limit is the count that the user was shown, so no more can be touched.
export const queryOf = ({query, count}) => [...query, ['limit', count]];

/** Resolves to how many letters and at what rate, or to nothing. */
async function askToReplay({queue, count, about}) {
  const limit = $('#replay-limit'), rate = $('#replay-rate');
  Object.assign(limit, {max: count, value: count});
  rate.value = '';
  const agreed = await ask({
    title: `Replay ${plural(count, 'dead letter')}?`, about, yes: 'Replay', fields: count > 1 && $('#replay-options'),
    text: 'Each goes back to the queue with its attempts reset, and returns here if it fails again.',
    warning: () => hindranceOf(latestReport(queue)),
  });
  return agreed && {count: limit.valueAsNumber, rate: rate.valueAsNumber || undefined};
}

async function confirmReplay(scope) {
  const chosen = await askToReplay(scope);
  if (!chosen) return;
  const {count, rate} = chosen;
  await runJob({
    name: 'replay', doing: 'Replayed', counted: 'replayed', count, changes: true, broken: brokenOutcome('replay', STILL_DEAD),
    async work(watch) {
      const result = await replay(scope.queue, [...queryOf({...scope, count}), ['rate', rate]], watch);
      return sentOutcome('Replayed', result.replayed, count, result);
    },
  });
}

async function confirmDrop(scope) {
  const {queue, count, about} = scope, letters = plural(count, 'dead letter');
  const text = 'This cannot be undone. A download keeps a copy that can be imported.';
  if (!await ask({title: `Drop ${letters}?`, about, text, yes: `Drop ${letters}`, dangerous: true})) return;
  await runJob({
    name: 'drop', doing: 'Dropped', counted: 'dropped', count, changes: true, broken: brokenOutcome('drop', STILL_DEAD),
    work: async watch => takenOutcome('Dropped', (await drop(queue, queryOf(scope), watch)).dropped, count),
  });
}

function save(name, lines) {
  const href = URL.createObjectURL(new Blob(lines.map(line => `${line}\n`), {type: 'application/x-ndjson'}));
  Object.assign(document.createElement('a'), {href, download: name}).click();
  setTimeout(URL.revokeObjectURL, 60_000, href); // nothing tells when the browser has read it
}

const download = scope => runJob({
  name: 'download', doing: 'Fetched', counted: 'exported', count: scope.count, broken: brokenOutcome('download', 'no file was saved'),
  async work(watch) {
    const lines = await exportLines(scope.queue, queryOf(scope), watch), time = new Date().toISOString().replace(/[-:]|\.\d+/g, '');
    if (lines.length) save(`${scope.queue}-dead-${time}.jsonl`, lines);
    return takenOutcome('Downloaded', lines.length, scope.count);
  },
});

/** Resolves to a letter as it is exported, or to nothing once it has said why not. */
export async function fetchWhole(scope) {
  let letter;
  await runJob({
    name: 'reading', doing: 'Fetched', counted: 'exported', count: 1, broken: brokenOutcome('reading'),
    async work(watch) {
      [letter] = (await exportLines(scope.queue, queryOf(scope), watch)).map(parseExactly);
      return letter ? null : takenOutcome('Fetched', 0, 1);
    },
  });
  return letter;
}

/** Makes the buttons in node act on the scope that scopeNow gives. */
export function offerActions(node, scopeNow) {
  $('.replay', node).onclick = () => confirmReplay(scopeNow());
  $('.download', node).onclick = () => download(scopeNow());
  $('.drop', node).onclick = () => confirmDrop(scopeNow());
}
