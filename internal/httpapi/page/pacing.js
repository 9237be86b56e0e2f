// A queue's concurrency window, and its handler's addresses.

import {$, clone, keyedList, setAttribute, setText} from './dom.js';
import {age, figure} from './format.js';

/** Returns a function that shows them in a queue's row. */
export function pacingOf(row) {
  const line = $('.window', row), showAddresses = keyedList($('.addresses', row), ({address}) => address, createAddress);
  return ({window: {size, ceiling, auto, cause, reason, changed_at}, rate_share, addresses = []}, {now}) => {
    const why = cause === 'config' ? '' : ` · ${reason} · ${age(changed_at, now)} ago`;
    const share = rate_share === undefined ? '' : ` · ${figure(rate_share)}/s of total_rate_limit`;
    const words = `Window ${Number(size.toFixed(3))} of ${ceiling}${auto ? ', auto' : ''}${share}${why}`;
    setText(line, words);
    setAttribute(line, 'title', words);
    showAddresses(addresses);
  };
}

function createAddress({address}) {
  const node = clone('#address-template');
  setText($('b', node), address);
  function update({left_out, reason, in_flight}) {
    node.classList.toggle('left-out', left_out);
    setText($('bdi', node), left_out ? `left out: ${reason}` : `${in_flight} in flight`);
  }
  return {node, update};
}
