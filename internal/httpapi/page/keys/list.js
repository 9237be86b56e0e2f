// The keys themselves, and their sum.

import {$, clone, keyedList, setAttribute, setOptionalText, setText, visible} from '../dom.js';
import {dotted, figure, number, plural} from '../format.js';
import {pauseWords, toggleLabel, togglePause} from '../pause.js';
import {currentRoute} from '../route.js';

// In the order of the list: the most pressing first.
const TONES = new Map([['held', 'bad'], ['slowed', 'warn'], ['paused', 'note'], ['flooding', 'note'], ['ok', 'quiet']]);
const ORDER = [...TONES.keys()];

const show = keyedList($('#key-list'), ({key}) => key, createRow);
let keys = [];

function createRow({key}) {
  const node = clone('#key-template'), toggle = $('.toggle', node);
  toggle.hidden = key.includes('\ufffd'); // a key that is not UTF-8 does not reach the page as it is
  toggle.onclick = () => togglePause({queue: currentRoute().queue, key}, () => keys.find(report => report.key === key));
  setText($('.name', node), key || '(no value)');
  $('.name', node).classList.toggle('absent', !key);
  function update(report) {
    setAttribute(node, 'data-tone', TONES.get(report.state));
    setText($('.state', node), report.state);
    setOptionalText($('.reason', node), pauseWords(report) || report.reason);
    setText(toggle, toggleLabel(report));
    setAttribute(toggle, 'aria-label', `${toggleLabel(report)} ${visible(key) || 'the empty key'}`);
    for (const cell of node.querySelectorAll('dd')) {
      const value = report[cell.dataset.field];
      cell.classList.toggle('muted', !value);
      setText(cell, figure(value));
    }
  }
  return {node, update};
}

function tally() {
  const troubled = Map.groupBy(keys.filter(({state}) => state !== 'ok'), ({state}) => state);
  return Array.from(troubled, ([state, members]) => `${plural(members.length, 'key')} ${state}`);
}

/** With no report, no key stays in the document. */
export function showKeyList(report) {
  keys = report?.keys.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state)) ?? [];
  show(keys);
  $('#keys-found').hidden = !report;
  if (!report) return;
  setText($('#keys-aside'), report.set_aside === null ? 'What is set aside is not known' : `${number(report.set_aside)} set aside`);
  setText($('#keys-tally'), dotted(...tally(), `Fair by ${report.fair_by}`));
  $('#no-keys').hidden = keys.length > 0;
}
