// The settings on the broker that can lose or delay messages.

import {$, clone, keyedList, setAttribute, setText} from './dom.js';
import {plural} from './format.js';

// One policy can put a thousand queues at risk.
const mostShown = 200;

const show = keyedList($('#risks ul'), risk => JSON.stringify(risk), createRow);

function createRow(risk) {
  const node = clone('#risk-template');
  const policy = risk.policy ? `, by ${risk.operator_policy ? 'operator policy' : 'policy'} ${risk.policy}` : '';
  setText($('.subject', node), `${risk.loses_messages ? 'Can lose messages' : 'No loss'}: ${risk.queue}${policy}`);
  setText($('.effect', node), risk.effect);
  setText($('.remedy', node), risk.remedy ?? '');
  return {node, update: () => false};
}

export function showRisks(risks) {
  const losing = risks.filter(risk => risk.loses_messages), others = risks.filter(risk => !risk.loses_messages);
  const words = [`${plural(risks.length, 'risk')} on the broker`, losing.length ? `${losing.length} can lose messages` : 'none loses messages'];
  if (risks.length > mostShown) words.push('supervisor status lists all');
  $('#risks').hidden = !risks.length;
  setAttribute($('#risks'), 'data-tone', losing.length ? 'bad' : 'note');
  setText($('#risks summary'), words.join(' · '));
  show(losing.concat(others).slice(0, mostShown));
}
