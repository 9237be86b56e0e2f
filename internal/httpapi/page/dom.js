// The one way in which text reaches the page, and lists that change in place.

export const $ = (selector, root = document) => root.querySelector(selector);

export const clone = template => $(template).content.firstElementChild.cloneNode(true);

const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Spells out the characters that could hide or reorder text. CRLF is a line's end like any other. */
export const visible = text => text.replaceAll('\r\n', '\n').replace(INVISIBLE, c => `\\u{${c.codePointAt(0).toString(16)}}`);

/** Leaves unchanged text alone, so that a selection in it lasts. */
export function setText(node, text) {
  const shown = visible(text);
  if (node.textContent !== shown) node.textContent = shown;
}

/** Hides the node while it has nothing to say. */
export function setOptionalText(node, text) {
  node.hidden = !text;
  setText(node, text || '');
}

export function setAttribute(node, name, value) {
  if (node.getAttribute(name) !== value) node.setAttribute(name, value);
}

export function setTime(node, time, text) {
  setText(node, text);
  setAttribute(node, 'datetime', time);
  setAttribute(node, 'title', new Date(time).toString());
}

/**
 * Returns a function that shows items in parent. create(item) makes {node, update} once for
 * each key, and update(item) returns true if it is this item that changes place.
 */
export function keyedList(parent, keyOf, create) {
  let views = new Map();
  return items => {
    const old = views, movers = new Set();
    views = new Map(items.map(item => {
      const key = keyOf(item), view = old.get(key) ?? create(item);
      if (view.update(item)) movers.add(view.node);
      return [key, view];
    }));
    for (const [key, view] of old) if (!views.has(key)) view.node.remove();
    arrange(parent, Array.from(views.values(), view => view.node), movers);
  };
}

// A node that is moved loses its focus and selection, and no longer anchors the scroll. So only
// the movers move, unless one is in use: then the others move around it.
function arrange(parent, nodes, movers) {
  const holding = target => nodes.find(node => node.contains(target));
  const inUse = holding(document.activeElement) ?? holding(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const node of nodes) {
    while (next !== node && next !== inUse && movers.has(next)) next = next.nextSibling;
    if (node === next || node === inUse) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Opens a dialog, and resolves to whether it was closed with a value. */
export async function answerTo(dialog) {
  dialog.returnValue = '';
  $('.cancel', dialog).onclick = () => dialog.close();
  dialog.showModal();
  await new Promise(resolve => dialog.addEventListener('close', resolve, {once: true}));
  return dialog.returnValue !== '';
}
