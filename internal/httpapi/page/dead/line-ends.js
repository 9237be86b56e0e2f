// A text box turns every CRLF and CR into LF. This remembers what each line end was, across edits.

const countLineEnds = text => text.split('\n').length - 1;

/** Finds the part of `before` that an edit has replaced. Among equal lines, only the caret tells which one has gone. */
function changedPart(before, after, caret) {
  const latestStart = Math.min(caret - Math.max(after.length - before.length, 0), before.length, after.length);
  let start = 0;
  while (start < latestStart && before[start] === after[start]) start++;
  const longestTail = Math.min(before.length, after.length) - start;
  let tail = 0;
  while (tail < longestTail && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return {head: before.slice(0, start), removed: before.slice(start, before.length - tail), added: after.slice(start, after.length - tail)};
}

/** Puts `original` into the box. Returns a function that gives the box's text with the original's line ends. */
export function fillKeepingLineEnds(box, original) {
  box.value = original;
  let text = box.value;
  let ends = original.match(/\r\n|\r|\n/g) ?? [];
  const earlierEnds = new Map(); // by their number, for undo and redo

  function follow(event) {
    const {head, removed, added} = changedPart(text, box.value, box.selectionEnd);
    text = box.value;
    const growth = countLineEnds(added) - countLineEnds(removed);
    if (growth === 0) return;
    earlierEnds.set(ends.length, ends);
    const restored = event?.inputType?.startsWith('history') && earlierEnds.get(ends.length + growth);
    const at = countLineEnds(head) + Math.min(countLineEnds(added), countLineEnds(removed));
    if (restored) {
      ends = restored;
    } else if (growth < 0) {
      ends = ends.toSpliced(at, -growth);
    } else {
      const likeItsLine = ends[at] ?? ends.at(-1) ?? '\n';
      ends = ends.slice(0, at).concat(Array(growth).fill(likeItsLine), ends.slice(at));
    }
  }

  box.oninput = follow;
  return () => {
    follow(); // an extension may change the text with no event
    let next = 0;
    return text.replaceAll('\n', () => ends[next++]);
  };
}
