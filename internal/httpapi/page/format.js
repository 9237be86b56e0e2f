// Numbers and times in words.

const exact = new Intl.NumberFormat('en');
const rounded = new Intl.NumberFormat('en', {maximumFractionDigits: 1, notation: 'compact'});
const timeOfDay = new Intl.DateTimeFormat('en', {timeStyle: 'long', hourCycle: 'h23'});
const dayAndTime = new Intl.DateTimeFormat('en', {dateStyle: 'medium', timeStyle: 'long', hourCycle: 'h23'});

export const number = exact.format;

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? '' : 's'}`;

export const sum = counts => counts.reduce((total, count) => total + count, 0);

/** Joins those of the facts that are there. */
export const dotted = (...facts) => facts.filter(Boolean).join(' · ');

/** Fits a narrow column. A dash stands for what is not known. */
export function figure(value) {
  if (value === null) return '–';
  return value < 10 || value >= 100_000 ? rounded.format(value) : exact.format(Math.round(value));
}

const isToday = date => date.toDateString() === new Date().toDateString();

/** In the browser's zone, which it names. */
export function clock(time) {
  const date = new Date(time);
  return (isToday(date) ? timeOfDay : dayAndTime).format(date);
}

export function period(first, last) {
  const from = new Date(first), to = new Date(last);
  return (isToday(from) && isToday(to) ? timeOfDay : dayAndTime).formatRange(from, to);
}

export function age(time, now) {
  const seconds = Math.max(0, Math.round((now - new Date(time)) / 1000));
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${seconds} s`;
  if (hours < 1) return `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}
