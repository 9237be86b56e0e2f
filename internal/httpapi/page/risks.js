// The settings on the broker that can lose or delay messages, grouped by their cause.

import {$, clone, keyedList, setAttribute, setOptionalText, setText} from './dom.js';
import {number, plural} from './format.js';
import {addressOf} from './route.js';
import {keepsMessagesWaiting} from './states.js';
import {toast} from './toast.js';

const NAMES_SHOWN = 4;

const panel = $('#risks'), show = keyedList($('ul', panel), ({cause}) => cause, createGroup);

const distinct = values => [...new Set(values)].filter(Boolean);

const policyOf = ({policy, operator_policy}) => policy && `${operator_policy ? 'operator policy' : 'policy'} ${policy}`;

const losing = risks => risks.filter(risk => risk.loses_messages);

export const isAtRisk = ({risks = []}) => losing(risks).length > 0;

/** What the filter finds a queue's risks by. */
export const riskWords = ({risks = []}) => risks.flatMap(risk => ['risk', risk.queue, policyOf(risk)]);

const expiryOf = ({name, risks = []}) => losing(risks).find(risk => risk.queue === name && risk.setting === 'message-ttl');

/** Says that the queue's messages expire, or nothing. */
export const lossWhileWaiting = queue => expiryOf(queue) && `Messages are lost as they wait: ${expiryOf(queue).effect}.`;

/** Returns a function that marks a queue's row. */
export function riskMarkOf(row, name) {
  const line = $('.risk', row), link = $('a', line);
  link.href = addressOf({}, {filter: name});
  link.onclick = () => {
    panel.open = true;
    $('summary', panel).focus();
  };
  return queue => {
    line.hidden = !isAtRisk(queue);
    if (line.hidden) return;
    const isLosing = keepsMessagesWaiting(queue) && expiryOf(queue);
    setText(link, isLosing ? 'Messages are being lost' : 'Can lose messages');
    setText($('bdi', line), isLosing ? expiryOf(queue).effect : distinct(losing(queue.risks).map(policyOf)).join(', '));
  };
}

// navigator.clipboard is missing where the page comes over plain HTTP.
function copy(node) {
  getSelection().selectAllChildren(node);
  toast(document.execCommand('copy') ? 'Copied the remedy.' : 'Could not copy the remedy. It is selected.');
}

function someOf(names) {
  const rest = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(', ') + (rest > 0 ? ` and ${number(rest)} more` : '');
}

function createEffect({effect}) {
  const node = clone('#effect-template');
  setText($('.effect', node), effect);
  return {node, update: ({risks}) => setText($('.names', node), someOf(distinct(risks.map(risk => risk.queue))))};
}

function createGroup() {
  const node = clone('#risk-template'), showEffects = keyedList($('.effects', node), ({effect}) => effect, createEffect);
  $('.copy', node).onclick = () => copy($('.remedy', node));
  function update({risks, remedy}) {
    const queues = plural(distinct(risks.map(risk => risk.queue)).length, 'queue'), policy = policyOf(risks[0]);
    setText($('.subject', node), `${losing(risks).length ? 'Can lose messages' : 'No loss'}: ${queues}${policy ? `, by ${policy}` : ''}`);
    showEffects(Array.from(Map.groupBy(risks, risk => risk.effect), ([effect, members]) => ({effect, risks: members})));
    setOptionalText($('.remedy', node), remedy);
    $('.copy', node).hidden = !remedy;
  }
  return {node, update};
}

/** `shown` are the queues and publish targets that the filter lets through. A policy's remedy is for all its queues, shown or not. */
export function showRisks({queues, publish, policy_remedies = []}, shown) {
  const risksOf = members => members.flatMap(queue => queue.risks ?? []).toSorted((a, b) => b.loses_messages - a.loses_messages);
  const all = risksOf([...queues, ...publish]), listed = risksOf(shown), losses = losing(all).length;
  const words = [`${plural(all.length, 'risk')} on the broker`, losses ? `${number(losses)} can lose messages` : 'none loses messages'];
  if (listed.length < all.length) words.push(`${number(listed.length)} match the filter`);
  panel.hidden = !all.length;
  setAttribute(panel, 'data-tone', losses ? 'bad' : 'note');
  setText($('summary', panel), words.join(' · '));
  show(Array.from(Map.groupBy(listed, risk => policyOf(risk) ?? risk.effect), ([cause, risks]) => ({
    cause, risks,
    remedy: policy_remedies.find(policy => policyOf(policy) === cause)?.remedy ?? distinct(risks.map(risk => risk.remedy)).join('\n'),
  })));
}
