// The search box and the further filters. The address holds them under the daemon's own names.

import {$, clone, setText} from '../dom.js';
import {addressOf} from '../route.js';

const NAMES = ['search', 'status', 'error', 'routing_key', 'header', 'contains', 'since', 'until'];
const form = $('#search'), more = $('#more-filters');

export const filterOf = ({params}) => Array.from(params).filter(([name, value]) => NAMES.includes(name) && value);

// An input named `contains` would hide the form's own method of that name.
const parameterOf = input => input.dataset.parameter ?? input.name;

const isTime = input => input.type === 'datetime-local';

function asLocalTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? '' : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

function showMore(shown) {
  $('#filters').hidden = !shown;
  more.ariaExpanded = shown;
}

// One more than are in use, to add another.
function fillHeaders(values) {
  const labels = $('#header-filters');
  while (labels.children.length <= values.length) labels.append(clone('#header-filter-template'));
  while (labels.children.length > values.length + 1) labels.lastChild.remove();
  labels.querySelectorAll('input').forEach((input, i) => { input.value = values[i] ?? ''; });
}

export function showFilters(route) {
  const filter = filterOf(route), further = filter.filter(([name]) => name !== 'search').length;
  for (const input of form.querySelectorAll('input:not([name=header])')) {
    const value = route.params.get(parameterOf(input)) ?? '';
    input.value = isTime(input) ? asLocalTime(value) : value;
  }
  fillHeaders(route.params.getAll('header'));
  setText(more, further ? `Filters (${further})` : 'Filters');
  showMore(further > 0);
  Object.assign($('#clear-filters'), {hidden: !filter.length, href: addressOf({queue: route.queue})});
}

export function onSearch(search) {
  form.onsubmit = event => {
    event.preventDefault();
    const filled = Array.from(form.querySelectorAll('input')).filter(input => input.value.trim());
    search(new URLSearchParams(filled.map(input => [parameterOf(input), isTime(input) ? new Date(input.value).toISOString() : input.value.trim()])));
  };
}

more.onclick = () => showMore($('#filters').hidden);
for (const zone of form.querySelectorAll('.zone')) setText(zone, Intl.DateTimeFormat().resolvedOptions().timeZone);
