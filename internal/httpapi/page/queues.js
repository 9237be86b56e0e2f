// The list of queues.

import {$, clone, keyedList, setAttribute, setText, setTime, visible} from './dom.js';
import {fairnessOf} from './fairness.js';
import {age, clock, figure} from './format.js';
import {pacingOf} from './pacing.js';
import {isPaused, togglePause} from './pause.js';
import {riskMarkOf, riskWords} from './risks.js';
import {addressOf} from './route.js';
import {hintFor, isProblem, problemsFirst, rank, toneOf} from './states.js';
import {draw, recentMean, record} from './trend.js';

const show = keyedList($('#queues'), ({queue}) => queue.name, ({queue}) => createRow(queue.name));

// An owner's dead queue is not counted, so what this process has sent there stands in.
const wordsOf = ({name, state, reason, dead, totals}) => [name, state, reason, (dead ?? totals.dead) ? 'dead letters' : ''];

// The broker's count leaves out what it has delivered, which can be all that a held queue has.
const backlogOf = ({backlog, unacked}) => unacked ? backlog + unacked : backlog;

/** Returns the queues that match. */
export function showQueues(overview, matches) {
  const rows = problemsFirst(overview.queues).map(queue => ({queue, overview, shown: matches(...wordsOf(queue), ...riskWords(queue))}));
  show(rows);
  $('#no-match').hidden = rows.some(row => row.shown);
  return rows.filter(row => row.shown).map(row => row.queue);
}

/** Focuses the link that leads to a route's view. */
export function focusQueue({queue, view}) {
  const address = addressOf({queue, view});
  Array.from(document.querySelectorAll('.queue a')).find(link => link.hash === address)?.focus();
}

function createRow(name) {
  const node = clone('#queue-template'), samples = [];
  const toggle = $('.toggle', node), view = $('.view', node);
  const showPacing = pacingOf(node), showFairness = fairnessOf(node, name), showRiskMark = riskMarkOf(node, name);
  let lastRank;
  setText($('.name', node), name);
  view.ariaLabel = `Dead letters of ${visible(name)}`;
  view.href = addressOf({queue: name});
  toggle.onclick = () => togglePause(name);

  function update({queue, overview, shown}) {
    const {admin, now} = overview, {ack, retry, hold, dead} = queue.totals;
    record(samples, {backlog: backlogOf(queue), accepted: ack, failed: retry + hold + dead}, overview);
    node.hidden = !shown;
    setAttribute(node, 'data-tone', toneOf(queue));
    showWords(node, queue, now);
    showPacing(queue, now);
    showFairness(queue, admin);
    showRiskMark(queue);
    showFigures(node, queue, samples);

    const action = isPaused(queue) ? 'Resume' : 'Pause';
    $('.buttons', node).hidden = !admin;
    view.hidden = !queue.dead_queue;
    view.classList.toggle('muted', !queue.dead);
    setText(toggle, action);
    setAttribute(toggle, 'aria-label', `${action} ${visible(name)}`);

    const reranked = rank(queue) !== lastRank;
    lastRank = rank(queue);
    return reranked;
  }
  return {node, update};
}

function showWords(node, queue, now) {
  const hint = hintFor(queue);
  setText($('.state', node), queue.state);
  setText($('.reason', node), queue.reason);
  setTime($('.since', node), queue.since, `for ${age(queue.since, now)}${hint && `, since ${clock(queue.since)}`}`);
  $('.advice', node).hidden = !hint;
  if (!hint) return;
  const success = queue.last_success ? `last success ${age(queue.last_success, now)} ago` : 'no success yet';
  setText($('.hint', node), hint);
  setText($('.handler', node), queue.handler);
  setText($('.facts', node), `${queue.in_flight} in flight · ${queue.unacked} unacked · ${success}`);
}

function showFigures(node, queue, samples) {
  const backlog = backlogOf(queue), {waiting, dead} = queue;
  $('.stuck', node).hidden = !backlog || !isProblem(queue);
  const rate = recentMean(samples, 'rate'), errors = recentMean(samples, 'errors');
  for (const [series, value] of Object.entries({backlog, rate, errors, waiting, dead})) {
    const cell = $(`.${series} dd`, node), chart = $('svg', cell);
    cell.classList.toggle('muted', !value);
    setText($('span', cell), figure(value));
    if (chart) draw(chart, samples, series);
  }
}
