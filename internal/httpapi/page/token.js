// The admin token, which stays in this tab.

import {$, answerTo} from './dom.js';

// Daemons behind one proxy share an origin, and must not get each other's tokens.
const KEY = `admin-token ${location.pathname}`;
const dialog = $('#token'), input = $('#token-input'), forget = $('#forget-token');

export const savedToken = () => sessionStorage.getItem(KEY);

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  forget.hidden = true;
}

let asking = null;

/** Calls that need the token at the same time share one question. */
export const askToken = lastWasWrong => asking ??= ask(lastWasWrong).finally(() => { asking = null; });

async function ask(lastWasWrong) {
  $('#token-wrong').hidden = !lastWasWrong;
  const given = await answerTo(dialog), token = input.value.trim();
  input.value = '';
  if (!given) throw new Error('no token was given');
  sessionStorage.setItem(KEY, token);
  forget.hidden = false;
  return token;
}

forget.hidden = savedToken() === null;
forget.onclick = forgetToken;
