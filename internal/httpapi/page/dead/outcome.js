// What became of a job, in words and a tone.

import {number} from '../format.js';
import {hindranceOf} from '../states.js';

const sentence = text => text ? `${text[0].toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? '' : '.'}` : '';

const sentences = (...texts) => texts.filter(Boolean).map(sentence).join(' ');

// Green is only for letters that were all seen to be accepted.
function toneAfter(sent, after) {
  if (after?.dead) return 'bad';
  if (after?.accepted >= sent) return 'good';
  return after?.failed || after?.filtered || hindranceOf(after) ? 'warn' : 'note';
}

const shortfall = (done, asked) => done < asked && `${number(asked - done)} of them had already left the dead queue`;

export function sentOutcome(verb, sent, asked, {note, after}) {
  const tone = sent < asked && !after?.dead ? 'warn' : toneAfter(sent, after);
  return {tone, status: `${verb} ${number(sent)} of ${number(asked)}${after?.dead ? `, and ${number(after.dead)} died again` : ''}.`, detail: sentences(shortfall(sent, asked), note)};
}

export function takenOutcome(verb, taken, asked) {
  return {tone: taken < asked ? 'warn' : 'note', status: `${verb} ${number(taken)} of ${number(asked)}.`, detail: sentences(shortfall(taken, asked))};
}

/** Returns runJob's `broken` for the job of this name. `rest` says where that leaves things. */
export const brokenOutcome = (name, rest) => (error, done, stopped) => {
  // Without the daemon's last word, more may have been done than it had reported.
  const extent = `${number(done)}${error.problem ? '' : ' or more'}`;
  const status = error.problem && !done ? `The ${name} failed.` : `The ${name} ${stopped ? 'was stopped' : 'broke off'} after ${extent}.`;
  return {tone: stopped ? 'warn' : 'bad', status, detail: sentences(!stopped && error.message, error.problem?.note, rest)};
};
