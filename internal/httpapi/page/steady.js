// Rows move when states change. This keeps a move from taking a click or the focus with it.

import {$, toast} from './dom.js';

// Longer than a double click, and than it takes to see a move and hold back.
const UNSETTLED_FOR = 1000;
const LEAST_MOVE = 4;

const timers = new WeakMap();

const topOf = node => node.getBoundingClientRect().top;

function isOnScreen(node) {
  const {top, bottom} = node.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}

/** Makes a row refuse clicks for a moment. */
export function unsettle(row) {
  row.classList.add('unsettled');
  clearTimeout(timers.get(row));
  timers.set(row, setTimeout(() => row.classList.remove('unsettled'), UNSETTLED_FOR));
}

const placesOfRows = () => new Map(Array.from($('#queues').children).filter(row => row.checkVisibility()).map(row => [row, topOf(row)]));

/** Runs a change that the user did not make. */
export function steadily(change) {
  const before = placesOfRows(), focused = document.activeElement;
  const focusedAt = focused.closest('.queue') && isOnScreen(focused) ? topOf(focused) : null;
  change();
  if (focusedAt !== null && !isOnScreen(focused)) scrollBy(0, topOf(focused) - focusedAt);
  if (!before.size) return;
  for (const [row, top] of placesOfRows()) {
    if (!before.has(row) || Math.abs(top - before.get(row)) >= LEAST_MOVE) unsettle(row);
  }
}

// `detail` counts a pointer's clicks. A key gives 0, and goes to the focus wherever that has moved.
$('#queues').addEventListener('click', event => {
  const repeated = event.detail > 1, misplaced = event.detail === 1 && event.target.closest('.unsettled');
  if (!event.target.closest('.buttons') || !(repeated || misplaced)) return;
  event.preventDefault();
  event.stopPropagation();
  if (misplaced) toast('That row had just changed or moved, so the click was ignored.');
}, {capture: true});
