// The keys themselves, and their sum.

import {$, clone, keyedList, setAttribute, setOptionalText, setText} from '../dom.js';
import {dotted, figure, number, plural} from '../format.js';

// In the order of the list: the most pressing first.
const TONES = new Map([['held', 'bad'], ['slowed', 'warn'], ['flooding', 'note'], ['ok', 'quiet']]);
const ORDER = [...TONES.keys()];

const show = keyedList($('#key-list'), ({key}) => key, createRow);

function createRow({key}) {
  const node = clone('#key-template');
  setText($('.name', node), key || '(no value)');
  $('.name', node).classList.toggle('absent', !key);
  function update(report) {
    setAttribute(node, 'data-tone', TONES.get(report.state));
    setText($('.state', node), report.state);
    setOptionalText($('.reason', node), report.reason);
    for (const cell of node.querySelectorAll('dd')) {
      const value = report[cell.dataset.field];
      cell.classList.toggle('muted', !value);
      setText(cell, figure(value));
    }
  }
  return {node, update};
}

function tally(keys) {
  const troubled = Map.groupBy(keys.filter(({state}) => state !== 'ok'), ({state}) => state);
  return Array.from(troubled, ([state, members]) => `${plural(members.length, 'key')} ${state}`);
}

/** With no report, no key stays in the document. */
export function showKeyList(report) {
  const keys = report?.keys.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state)) ?? [];
  show(keys);
  $('#keys-found').hidden = !report;
  if (!report) return;
  setText($('#keys-aside'), report.set_aside === null ? 'What is set aside is not known' : `${number(report.set_aside)} set aside`);
  setText($('#keys-tally'), dotted(...tally(keys), `Fair by ${report.fair_by}`));
  $('#no-keys').hidden = keys.length > 0;
}
