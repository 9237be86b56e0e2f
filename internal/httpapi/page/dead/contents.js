// One letter in full.

import {$, clone, setText} from '../dom.js';
import {clock, plural} from '../format.js';
import {fetchWhole, offerActions} from './actions.js';
import {errorOf} from './causes.js';
import {editAndResend} from './edit.js';
import {indented} from './json.js';
import {scopeOfLetter} from './scope.js';

function showFields(list, fields) {
  list.append(...Object.entries(fields).filter(([, value]) => value !== undefined).map(([name, value]) => {
    const field = clone('#field-template'), isText = typeof value === 'string' && value !== '';
    setText($('dt', field), name);
    setText($('dd', field), isText ? value : JSON.stringify(value));
    $('dd', field).classList.toggle('literal', !isText);
    return field;
  }));
}

function showBody(node, {size, truncated, body, body_base64}, asSent = false) {
  const tidy = body && indented(body), toggle = $('.indent', node);
  const form = [plural(size, 'byte'), body_base64 && 'in base64', truncated && 'only its start is shown'];
  setText($('.body-title', node), `Body (${form.filter(Boolean).join(', ')})`);
  setText($('.body', node), (!asSent && tidy) || (body ?? body_base64 ?? ''));
  $('.whole', node).hidden = !truncated;
  toggle.hidden = !tidy || tidy === body;
  setText(toggle, asSent ? 'Indent' : 'Show as sent');
  toggle.onclick = () => showBody(node, {size, truncated, body}, !asSent);
}

export function createContents(queue, letter) {
  const node = clone('#contents-template'), scope = scopeOfLetter(queue, letter);
  showFields($('.failure', node), {
    error: errorOf(letter), status: letter.status || undefined, attempts: letter.attempts,
    failed_at: letter.failed_at && clock(letter.failed_at), letter: letter.id,
  });
  showFields($('.properties', node), {exchange: letter.exchange, routing_key: letter.routing_key, ...letter.properties});
  showFields($('.headers', node), letter.headers);
  showBody(node, letter);
  offerActions(node, () => scope);
  $('.edit', node).onclick = () => editAndResend(scope);
  $('.whole', node).onclick = async () => {
    const whole = await fetchWhole(scope);
    if (whole) showBody(node, {...whole, size: letter.size});
  };
  return node;
}
