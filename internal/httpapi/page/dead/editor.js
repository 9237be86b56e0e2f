// The dialog in which an exported letter is edited.

import {parseExactly} from '../api.js';
import {$, answerTo, setOptionalText, setText, visible} from '../dom.js';
import {ask} from '../question.js';
import {fillKeepingLineEnds} from './line-ends.js';

const dialog = $('#editor'), bodyBox = $('#editor-body'), envelopeBox = $('#editor-envelope');

const showProblem = text => setOptionalText($('#editor-problem'), text);

function bodyTitle({body}) {
  if (body === undefined) return 'Body, in base64';
  return visible(body) === body.replaceAll('\r\n', '\n') ? 'Body' : 'Body, with control characters that this box may not show';
}

const askToDiscard = () => ask({
  title: 'Discard the edit?', text: 'The edited message has not been sent. The dead letter stays as it was.', yes: 'Discard', no: 'Keep editing', dangerous: true,
});

let isEdited = () => false;

export const hasUnsentEdit = () => isEdited();

/**
 * Gives the edited letter's line to send, which resolves to a problem or to nothing. However the
 * dialog is closed, it opens again until the edit has been sent or expressly discarded.
 */
export async function edit(letter, send) {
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
  isEdited = () => bodyBox.value !== untouched || envelopeBox.value !== envelope;
  for (let problem = '', isOver = false; !isOver;) {
    showProblem(problem);
    if (await answerTo(dialog)) {
      problem = await send(line);
      isOver = !problem;
    } else {
      isOver = !isEdited() || await askToDiscard();
    }
  }
  isEdited = () => false;
}
