// Why the letters died, the largest cause first.

import {$, clone, keyedList, setAttribute, setOptionalText, setText} from '../dom.js';
import {dotted, number, period, plural} from '../format.js';
import {addressOf} from '../route.js';
import {causeOf} from './reading.js';

const SHOWN_AT_FIRST = 5;
const list = $('#causes'), more = $('#more-causes'), show = keyedList(list, ({cause}) => cause.id, createCause);

export const errorOf = ({error}) => error || 'no error was recorded';

const focusOn = (route, cause) => addressOf(route, {cause, page: null, letter: null});

function createCause() {
  const node = clone('#cause-template'), link = $('a', node);
  function update({cause, route, share, place}) {
    const chosen = cause.id === causeOf(route);
    node.classList.toggle('minor', place >= SHOWN_AT_FIRST && !chosen);
    link.href = focusOn(route, chosen ? null : cause.id);
    link.style.setProperty('--share', `${100 * share}%`);
    setAttribute(link, 'aria-current', String(chosen));
    setText($('.count', node), number(cause.count));
    setText($('.error', node), errorOf(cause));
    setText($('.facts', node), dotted(cause.status ? `status ${cause.status}` : 'no status', cause.routing_key));
    setOptionalText($('.period', node), cause.first && cause.last && period(cause.first, cause.last));
  }
  return {node, update};
}

function showAll(all) {
  list.classList.toggle('short', !all);
  more.ariaExpanded = all;
  setText(more, all ? 'Fewer causes' : 'More causes');
}

export function showCauses({route, summary: {causes, matched, more_causes}}) {
  setText($('#causes-title'), `${more_causes ? 'The largest ' : ''}${plural(causes.length, 'cause')}`);
  Object.assign($('#every-cause'), {hidden: !causeOf(route), href: focusOn(route, null)});
  show(causes.map((cause, place) => ({cause, route, place, share: cause.count / matched})));
  more.hidden = causes.length <= SHOWN_AT_FIRST;
}

more.onclick = () => showAll(list.classList.contains('short'));
showAll(false);
