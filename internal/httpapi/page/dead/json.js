// Lays JSON out without changing a token: parsing and printing it would round numbers and drop repeated keys.

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
// Beyond these, the layout would dwarf the text.
const DEEPEST = 20, LONGEST = 1 << 20;

/** Returns nothing for text that is not JSON. */
export function indented(text) {
  if (text.length > LONGEST) return '';
  try {
    JSON.parse(text);
  } catch {
    return '';
  }
  let depth = 0;
  const newLine = step => `\n${'  '.repeat(Math.min(depth += step, DEEPEST))}`;
  return text.match(TOKEN).map(token => {
    if (token === '{' || token === '[') return token + newLine(1);
    if (token === '}' || token === ']') return newLine(-1) + token;
    if (token === ',') return token + newLine(0);
    return token === ':' ? ': ' : token;
  }).join('');
}
