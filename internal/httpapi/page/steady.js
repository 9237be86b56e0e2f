// Rows move when states change. This keeps a move from taking the focus out of sight.

import {$} from './dom.js';

const topOf = node => node.getBoundingClientRect().top;

function isOnScreen(node) {
  const {top, bottom} = node.getBoundingClientRect();
  return top >= $(':is(#headline, .head):not([hidden])').getBoundingClientRect().bottom && bottom <= innerHeight;
}

/** Runs a change that the user did not make. */
export function steadily(change) {
  const focused = document.activeElement;
  const focusedAt = focused.closest('.row, .key') && isOnScreen(focused) ? topOf(focused) : null;
  change();
  if (focusedAt !== null && !isOnScreen(focused)) scrollBy(0, topOf(focused) - focusedAt);
}
