// One gesture does one thing: a double tap or a held key does not go on to whatever its first half has uncovered.

const SECOND_TAP_WITHIN = 800, FINGER_WIDTH = 40;

let previous = null;

function tapOf({target, timeStamp, clientX, clientY}) {
  const control = target.closest('label') ?? target.closest('a, button, input, summary');
  return control && {control, meaning: `${control.textContent} ${control.href}`, timeStamp, clientX, clientY};
}

function follows(tap, earlier) {
  const distance = Math.hypot(tap.clientX - earlier.clientX, tap.clientY - earlier.clientY);
  return tap.timeStamp - earlier.timeStamp < SECOND_TAP_WITHIN && distance < FINGER_WIDTH;
}

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

// A neighbour of a control that is still there has been aimed at, and so has the same control with the same meaning.
function isUncovered(tap, earlier) {
  const under = document.elementFromPoint(earlier.clientX, earlier.clientY);
  return tap.control === earlier.control ? tap.meaning !== earlier.meaning : !earlier.control.contains(under);
}

// `detail` counts a pointer's clicks, however slow the system lets a double click be. A key gives 0.
addEventListener('click', event => {
  const tap = event.detail > 0 && tapOf(event);
  if (!tap) return;
  const isSecond = previous && (event.detail > 1 || follows(tap, previous));
  if (isSecond && isUncovered(tap, previous)) ignore(event);
  else previous = tap;
}, {capture: true});

addEventListener('keydown', event => {
  if (event.repeat && ['Enter', 'Escape'].includes(event.key) && !event.target.matches('textarea')) ignore(event);
}, {capture: true});
