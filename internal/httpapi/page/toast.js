// Notices at the foot of the screen. Each action has its own, so that one cannot hide another's result.

import {$, setText} from './dom.js';

const SHOWN_FOR = 10_000;

/** A notice that stays until `end` gives it its last words. */
export function notice(text) {
  const node = $('#toast').appendChild(document.createElement('p'));
  setText(node, text);
  return {
    say: words => setText(node, words),
    end(words) {
      setText(node, words);
      setTimeout(() => node.remove(), SHOWN_FOR);
    },
  };
}

export const toast = text => notice(text).end(text);
