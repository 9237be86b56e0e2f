// The list of publish targets.

import {$, clone, keyedList, setText, visible} from './dom.js';
import {dotted, number, sum} from './format.js';
import {riskMarkOf, riskWords} from './risks.js';
import {addressOf} from './route.js';
import {figuresOf, showState} from './row.js';
import {hintForTarget, isProblem, problemsFirst} from './states.js';

const section = $('#target-list'), show = keyedList($('#targets'), ({target}) => target.name, ({target}) => createRow(target.name));

const destinationOf = ({exchange, queue, vhost}) => `To ${queue ? `queue ${queue}` : `exchange ${exchange}`}${vhost === '/' ? '' : ` in ${vhost}`}`;

function createRow(name) {
  const node = clone('#target-template'), showFigures = figuresOf(node), showRiskMark = riskMarkOf(node, name), view = $('.view', node);
  view.ariaLabel = `Dead letters of ${visible(name)}`;
  setText($('.name', node), name);
  function update({target, overview, shown}) {
    const {published, ...failures} = target.counts, {queue, waiting, due, dead} = target.delayed;
    const answers = Object.entries(target.counts).filter(([, count]) => count).map(([answer, count]) => `${number(count)} ${answer}`);
    node.hidden = !shown;
    showState(node, target, hintForTarget(target), overview.now);
    setText($('.answers', node), dotted(destinationOf(target), ...answers));
    showRiskMark(target);
    showFigures({backlog: waiting, accepted: published, failed: sum(Object.values(failures)), waiting: due, dead}, overview);
    $('.buttons', node).hidden = !overview.admin || !queue;
    view.href = addressOf({queue});
    view.classList.toggle('muted', !dead);
  }
  return {node, update};
}

const wordsOf = target => [target.name, target.state, target.reason, destinationOf(target), target.delayed.dead ? 'dead letters' : '', ...riskWords(target)];

/** Returns the targets that match. */
export function showTargets(overview, matches) {
  const rows = problemsFirst(overview.publish).map(target => ({target, overview, shown: matches(...wordsOf(target))}));
  show(rows);
  section.hidden = !rows.some(row => row.shown);
  // Trouble does not stay below hundreds of queues.
  const queues = $('#queue-list'), belongsFirst = overview.publish.some(isProblem), isFirst = section.nextElementSibling === queues;
  if (belongsFirst && !isFirst) queues.before(section);
  if (!belongsFirst && isFirst) queues.after(section);
  return rows.filter(row => row.shown).map(row => row.target);
}
