// Where a plot's ticks go.
import {moment, powerOf} from './units.js';

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TIME_STEPS = [1 / 6, 0.5, 1, 2, 5, 15, 30, 60, 120, 180, 360, 720]
  .map(minutes => minutes * MINUTE)
  .concat([1, 2, 7, 14, 28, 91, 364].map(days => days * DAY));

// Round values from 0 to at least `peak`. Binary ones are round in KiB, MiB and so on.
export function valueTicks(peak, binary) {
  const unit = binary ? 1024 ** powerOf(peak) : 1;
  const rough = peak / unit / 4;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step =
    binary && rough > 200
      ? 256 * unit
      : [1, 2, 5, 10].find(factor => factor * decade >= rough) * decade * unit;
  return Array.from({length: Math.ceil(peak / step) + 1}, (_, index) => index * step);
}

// At most `most` pairs of a time and its label.
export function timeTicks(first, last, most) {
  const step = TIME_STEPS.find(each => (last - first) / each <= most) ?? TIME_STEPS.at(-1);
  const ticks = [];
  for (
    let time = Math.ceil(first / step) * step;
    time <= last && ticks.length <= most;
    time += step
  ) {
    const date = new Date(time).toLocaleDateString('en', {
      month: 'short',
      day: 'numeric',
      timeZone: 'UTC',
    });
    ticks.push([time, time % DAY ? moment(time).slice(11, step < MINUTE ? 19 : 16) : date]);
  }
  return ticks;
}
