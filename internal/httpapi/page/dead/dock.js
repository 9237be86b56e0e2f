// The bar that stays at the foot of the screen: the actions on what is listed or selected, and the pages.

import {$, setText} from '../dom.js';
import {number} from '../format.js';
import {currentRoute, go} from '../route.js';
import {offerActions} from './actions.js';
import {PAGE_SIZE, pageOf} from './reading.js';
import {scopeOfReading, selection} from './scope.js';

const pageNumber = $('#page-number');
let reading;

export const lastPageOf = ({listing}) => Math.max(1, Math.ceil(listing.matched / PAGE_SIZE));

export function showScope() {
  setText($('#scope-words'), scopeOfReading(reading).label);
  $('#unselect').hidden = !selection.size;
  // An open letter has buttons of the same names.
  for (const extent of document.querySelectorAll('#scope .extent')) setText(extent, selection.size ? number(selection.size) : 'all');
}

export function showDock(shown) {
  reading = shown;
  const page = pageOf(reading.route), last = lastPageOf(reading);
  showScope();
  $('#pager').hidden = last === 1;
  Object.assign(pageNumber, {max: last, value: page});
  setText($('#page-count'), number(last));
  // Not `disabled`, which would drop the focus on the last page.
  $('#previous-page').ariaDisabled = page === 1;
  $('#next-page').ariaDisabled = page === last;
}

function turnTo(page) {
  const route = currentRoute();
  if (page >= 1 && page <= lastPageOf(reading) && page !== pageOf(route)) go(route, {page: page > 1 && page, letter: null});
}

$('#previous-page').onclick = () => turnTo(pageOf(currentRoute()) - 1);
$('#next-page').onclick = () => turnTo(pageOf(currentRoute()) + 1);
$('#pager').onsubmit = event => {
  event.preventDefault();
  turnTo(pageNumber.valueAsNumber);
};
offerActions($('#scope'), () => scopeOfReading(reading));
