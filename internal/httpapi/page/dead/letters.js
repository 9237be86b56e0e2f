// A page of letters, of which some may be selected and one open.

import {$, clone, keyedList, setAttribute, setText, setTime} from '../dom.js';
import {clock, number} from '../format.js';
import {addressOf} from '../route.js';
import {errorOf} from './causes.js';
import {createContents} from './contents.js';
import {showScope} from './dock.js';
import {selection} from './scope.js';

const PREVIEW_LENGTH = 200;
const show = keyedList($('#letters'), ({letter}) => letter.id, createRow), wholePage = $('#select-page');

let rows = [];

function createRow({letter, route: {queue}}) {
  const node = clone('#letter-template'), box = $('input', node), opener = $('.opener', node);
  let contents = null;
  setText($('.id', node), letter.message_id ?? letter.id);
  setText($('.error', node), errorOf(letter));
  setText($('.preview', node), letter.body?.slice(0, PREVIEW_LENGTH).replace(/[ \t\r\n]+/g, ' ') ?? 'binary');
  if (letter.failed_at) setTime($('time', node), letter.failed_at, clock(letter.failed_at));
  box.ariaLabel = `Select ${$('.id', node).textContent}`;
  box.onchange = () => select([{letter}], box.checked);

  function update({route, place}) {
    const open = route.params.get('letter') === letter.id;
    box.checked = selection.has(letter.id);
    opener.href = addressOf(route, {letter: open ? null : letter.id});
    setAttribute(opener, 'aria-expanded', String(open));
    setText($('.place', node), number(place));
    if (open === Boolean(contents)) return;
    if (contents?.contains(document.activeElement)) opener.focus();
    contents?.remove();
    contents = open ? node.appendChild(createContents(queue, letter)) : null;
  }
  return {node, update};
}

function showRows() {
  const selected = rows.filter(({letter}) => selection.has(letter.id)).length;
  show(rows);
  wholePage.checked = selected > 0 && selected === rows.length;
  wholePage.indeterminate = selected > 0 && selected < rows.length;
}

function select(chosen, selected) {
  for (const {letter} of chosen) {
    if (selected) selection.add(letter.id);
    else selection.delete(letter.id);
  }
  showRows();
  showScope();
}

export function showLetters({route, listing: {messages, offset, matched}}) {
  rows = messages.map((letter, i) => ({letter, route, place: offset + i + 1}));
  showRows();
  const range = `${number(offset + 1)}–${number(offset + rows.length)} of ${number(matched)}, oldest first`;
  setText($('#letters-title'), rows.length ? range : 'No letter has this cause any more');
}

export function clearLetters() {
  rows = [];
  showRows();
}

wholePage.onchange = () => select(rows, wholePage.checked);
$('#unselect').onclick = () => {
  selection.clear();
  select([], false);
  $('#scope .replay').focus();
};
