// The list of publish targets.

import {$, clone, keyedList, setText} from './dom.js';
import {dotted, number} from './format.js';
import {figuresOf, showState} from './row.js';
import {hintForTarget, isProblem, problemsFirst} from './states.js';

const section = $('#target-list'), show = keyedList($('#targets'), ({target}) => target.name, ({target}) => createRow(target.name));

const destinationOf = ({exchange, queue, vhost}) => `To ${queue ? `queue ${queue}` : `exchange ${exchange}`}${vhost === '/' ? '' : ` in ${vhost}`}`;

function createRow(name) {
  const node = clone('#target-template'), showFigures = figuresOf(node);
  setText($('.name', node), name);
  function update({target, overview, shown}) {
    const {published, ...failures} = target.counts;
    const answers = Object.entries(target.counts).filter(([, count]) => count).map(([answer, count]) => `${number(count)} ${answer}`);
    const failed = Object.values(failures).reduce((sum, count) => sum + count);
    node.hidden = !shown;
    showState(node, target, hintForTarget(target), overview.now);
    setText($('.answers', node), dotted(destinationOf(target), ...answers));
    showFigures({backlog: null, accepted: published, failed, waiting: null, dead: null}, overview);
  }
  return {node, update};
}

export function showTargets(overview, matches) {
  const wordsOf = target => [target.name, target.state, target.reason, destinationOf(target)];
  const rows = problemsFirst(overview.publish).map(target => ({target, overview, shown: matches(...wordsOf(target))}));
  show(rows);
  section.hidden = !rows.some(row => row.shown);
  // Trouble does not stay below hundreds of queues.
  const queues = $('#queue-list'), belongsFirst = overview.publish.some(isProblem), isFirst = section.nextElementSibling === queues;
  if (belongsFirst && !isFirst) queues.before(section);
  if (!belongsFirst && isFirst) queues.after(section);
}
