// The list of queues.

import {$, clone, keyedList, setAttribute, setOptionalText, setText, visible} from './dom.js';
import {fairnessOf} from './fairness.js';
import {age, dotted, plural, sum} from './format.js';
import {pacingOf} from './pacing.js';
import {pauseWords, toggleLabel, togglePause} from './pause.js';
import {latestReport} from './poll.js';
import {retriesOf} from './retry.js';
import {riskMarkOf, riskWords} from './risks.js';
import {addressOf} from './route.js';
import {figuresOf, showState} from './row.js';
import {hintFor, isProblem, problemsFirst, rank} from './states.js';

const show = keyedList($('#queues'), ({queue}) => queue.name, ({queue}) => createRow(queue.name));

// An owner's dead queue is not counted, so what this process has sent there stands in.
const wordsOf = ({name, state, reason, dead, totals}) => [name, state, reason, (dead ?? totals.dead) ? 'dead letters' : ''];

// The broker's count leaves out what it has delivered, which can be all that a held queue has.
const backlogOf = ({backlog, unacked}) => unacked ? backlog + unacked : backlog;

function streamWords({group, reading, missed}) {
  const count = sum(Object.values(missed));
  return dotted(`group ${visible(group)}`, reading ? 'read by this replica' : 'not read by this replica', count && `${plural(count, 'message')} missed`);
}

/** Returns the queues that match. */
export function showQueues(overview, matches) {
  const rows = problemsFirst(overview.queues).map(queue => ({queue, overview, shown: matches(...wordsOf(queue), ...riskWords(queue))}));
  show(rows);
  $('#queue-list').hidden = !rows.length;
  $('#no-match').hidden = rows.some(row => row.shown);
  return rows.filter(row => row.shown).map(row => row.queue);
}

/** Focuses the link that leads to a route's view. */
export function focusQueue({queue, view}) {
  const address = addressOf({queue, view});
  Array.from(document.querySelectorAll('.row a')).find(link => link.hash === address)?.focus();
}

function createRow(name) {
  const node = clone('#queue-template'), showFigures = figuresOf(node);
  const parts = [showWords, pacingOf(node), fairnessOf(node, name), retriesOf(node, name), riskMarkOf(node, name), buttonsOf(node, name)];
  let lastRank;
  setText($('.name', node), name);

  function showWords(queue, {now}) {
    const success = queue.last_success ? `last success ${age(queue.last_success, now)} ago` : 'no success yet';
    showState(node, queue, hintFor(queue), now);
    // The reason of the state `paused` says the same.
    setOptionalText($('.pause', node), queue.state !== 'paused' && pauseWords(queue));
    setOptionalText($('.outlook', node), queue.backlog_summary);
    setText($('.handler', node), queue.handler);
    setText($('.facts', node), dotted(`${queue.in_flight} in flight`, `${queue.unacked} unacked`, success, queue.stream && streamWords(queue.stream)));
  }

  function update({queue, overview, shown}) {
    const {waiting, dead, totals} = queue, backlog = backlogOf(queue);
    node.hidden = !shown;
    for (const showPart of parts) showPart(queue, overview);
    showFigures({backlog, accepted: totals.ack, failed: totals.retry + totals.hold + totals.dead, waiting, dead}, overview);
    $('.stuck', node).hidden = !backlog || !isProblem(queue);

    const reranked = rank(queue) !== lastRank;
    lastRank = rank(queue);
    return reranked;
  }
  return {node, update};
}

function buttonsOf(row, name) {
  const toggle = $('.toggle', row), view = $('.view', row);
  view.ariaLabel = `Dead letters of ${visible(name)}`;
  view.href = addressOf({queue: name});
  toggle.onclick = () => togglePause({queue: name}, () => latestReport(name));
  return (queue, {admin}) => {
    const action = toggleLabel(queue);
    $('.buttons', row).hidden = !admin;
    view.hidden = !queue.dead_queue;
    view.classList.toggle('muted', !queue.dead);
    setText(toggle, action);
    setAttribute(toggle, 'aria-label', `${action} ${visible(name)}`);
  };
}
