// Notices at the foot of the screen. Each action has its own, so that one cannot hide another's result.

import {$, clone, setText} from './dom.js';

const SHOWN_FOR = 10_000;

const latestByTopic = new Map();

/**
 * A notice that stays until `end` gives it its last words. It takes the place of the last one on its `topic`,
 * which it outdates. With `stop`, it is of work that would end with the page.
 */
export function notice(text, {topic, stop}) {
  const node = $('#toast').appendChild(clone('#notice-template')), button = $('button', node);
  latestByTopic.get(topic)?.remove();
  if (topic) latestByTopic.set(topic, node);
  const say = words => setText($('span', node), words);
  function end(words) {
    say(words);
    button.remove();
    setTimeout(() => node.remove(), SHOWN_FOR);
  }
  say(text);
  if (stop) button.onclick = stop;
  else button.remove();
  return {say, end};
}

addEventListener('beforeunload', event => {
  if ($('#toast button')) event.preventDefault();
});

export const toast = text => notice(text, {topic: text}).end(text);
