// Which letters an action is for: {queue, count, query}, with `label` and `about` to name them.

import {dotted, number, plural} from '../format.js';
import {errorOf} from './causes.js';
import {filterOf} from './filters.js';
import {causeOf} from './reading.js';

/** The ids of the selected letters. It lasts over pages. */
export const selection = new Set();

const scopeOfIds = (queue, ids) => ({queue, count: ids.length, query: ids.map(id => ['id', id])});

export const scopeOfLetter = (queue, letter) => ({...scopeOfIds(queue, [letter.id]), about: dotted(letter.message_id ?? letter.id, errorOf(letter))});

/** The selection or else all that is listed. The reading's token keeps out letters that came later. */
export function scopeOfReading({route, listing: {matched: count, look}, summary}) {
  const {queue} = route;
  if (selection.size) return {...scopeOfIds(queue, [...selection]), label: `${number(selection.size)} selected`, about: 'The selected letters.'};
  const filter = filterOf(route), cause = summary.causes.find(({id}) => id === causeOf(route));
  const scope = {queue, count, query: [...filter, ['cause', causeOf(route)], ['look', look]]};
  const conditions = filter.map(([name, value]) => `${name}: ${value}`);
  if (causeOf(route)) return {...scope, label: `${number(count)} of this cause`, about: dotted(cause && errorOf(cause), cause?.routing_key, ...conditions)};
  if (filter.length) return {...scope, label: `${number(count)} that ${count === 1 ? 'matches' : 'match'}`, about: dotted(...conditions)};
  return {...scope, label: plural(count, 'letter'), about: `All that were read from the dead queue of ${queue}.`};
}
