// The admin token, which stays in this tab.

import {$, answerTo, setText} from './dom.js';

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
export const askToken = (purpose, lastWasWrong) => asking ??= ask(purpose, lastWasWrong).finally(() => { asking = null; });

async function ask(purpose, lastWasWrong) {
  setText($('#token-purpose'), `Needed to ${purpose}.`);
  $('#token-wrong').hidden = !lastWasWrong;
  const given = await answerTo(dialog), token = input.value.trim();
  input.value = '';
  if (!given) throw Object.assign(new Error('no token was given'), {status: 401, problem: {}});
  sessionStorage.setItem(KEY, token);
  forget.hidden = false;
  return token;
}

forget.hidden = savedToken() === null;
forget.onclick = forgetToken;
