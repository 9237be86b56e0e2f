// The dialog in which an exported letter is edited.

import {$, answerTo, setOptionalText, setText, visible} from '../dom.js';
import {parseExactly} from './calls.js';
import {fillKeepingLineEnds} from './line-ends.js';

const dialog = $('#editor'), bodyBox = $('#editor-body'), envelopeBox = $('#editor-envelope');

const showProblem = text => setOptionalText($('#editor-problem'), text);

function bodyTitle({body}) {
  if (body === undefined) return 'Body, in base64';
  return visible(body) === body.replaceAll('\r\n', '\n') ? 'Body' : 'Body, with control characters that this box may not show';
}

/** Fills the dialog, and returns a function that opens it. That resolves to the edited letter's line, or to nothing. */
export function editorOf(letter) {
  const {exchange, routing_key, made_up_id, properties, headers} = letter, field = letter.body_base64 ? 'body_base64' : 'body', original = letter[field] ?? '';
  setText($('#editor-body-title'), bodyTitle(letter));
  envelopeBox.value = JSON.stringify({exchange, routing_key, made_up_id, properties, headers}, null, 2);
  const editedBody = fillKeepingLineEnds(bodyBox, original);
  const untouched = bodyBox.value, envelope = envelopeBox.value;
  let line;

  $('form', dialog).onsubmit = event => {
    try {
      line = JSON.stringify({...parseExactly(envelopeBox.value), [field]: editedBody()});
    } catch (error) {
      event.preventDefault();
      showProblem(`The route, properties and headers are not JSON: ${error.message}`);
    }
  };
  dialog.oncancel = event => {
    if (bodyBox.value === untouched && envelopeBox.value === envelope) return;
    event.preventDefault();
    showProblem('The message has been edited. Cancel discards that.');
  };
  return async problem => {
    showProblem(problem);
    return await answerTo(dialog) && line;
  };
}
