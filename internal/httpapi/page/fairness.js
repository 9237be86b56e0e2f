// What fair_by does in a queue, and the way to its keys.

import {$, setText, visible} from './dom.js';
import {dotted, number, plural} from './format.js';
import {addressOf} from './route.js';

/** Returns a function that shows them in a queue's row. */
export function fairnessOf(row, name) {
  const line = $('.fairness', row), link = $('a', line);
  link.ariaLabel = `Keys of ${visible(name)}`;
  link.href = addressOf({queue: name, view: 'keys'});
  return ({fair_by, set_aside, paused_keys}, {admin}) => {
    line.hidden = !fair_by && !set_aside; // lanes still drain after fair_by is removed
    link.hidden = !fair_by || !admin;
    setText($('span', line), dotted(paused_keys && `${plural(paused_keys, 'key')} paused`, set_aside && `${number(set_aside)} set aside`, fair_by && `Fair by ${fair_by}`));
  };
}
