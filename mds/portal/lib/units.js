// Numbers and times as text, and back. Sizes are binary, and times are in UTC.

export const NONE = '–';
const PREFIXES = ['', 'K', 'M', 'G', 'T', 'P', 'E'];
const whole = new Intl.NumberFormat('en');
const brief = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

const rounded = value => String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
export const powerOf = size => Math.max(0, Math.min(6, Math.floor(Math.log2(size) / 10)));

export function bytes(size) {
  const power = powerOf(size);
  return `${rounded(size / 1024 ** power)} ${PREFIXES[power]}${power ? 'iB' : 'B'}`;
}

export const count = value => whole.format(value);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const compact = value => brief.format(value);
export const bandwidth = value => `${bytes(value)}/s`;
export const perSecond = value => `${compact(value)}/s`;
export const percent = (part, all) => `${Math.floor(all ? (100 * part) / all : 0)}%`;

export function latency(us) {
  if (us < 1000) return `${rounded(us)} µs`;
  return us < 1e6 ? `${rounded(us / 1000)} ms` : `${rounded(us / 1e6)} s`;
}

export function duration(sec) {
  if (sec < 90) return `${Math.round(sec)} s`;
  if (sec < 5400) return `${Math.round(sec / 60)} min`;
  return sec < 172_800 ? `${Math.round(sec / 3600)} h` : `${Math.round(sec / 86_400)} days`;
}

export const moment = time =>
  time ? new Date(time).toISOString().slice(0, 19).replace('T', ' ') : NONE;

// The parsers throw a RangeError that says how to write it.
function exactly(value, text) {
  if (value > Number.MAX_SAFE_INTEGER) throw new RangeError(`'${text}' is too large: write less.`);
  return Number(value);
}

// Takes what the CLI takes.
export function parseSize(text) {
  const [, digits, fraction = '', unit = ''] =
    /^\s*(\d+)(?:\.(\d+))?\s*(?:([KMGTP])(?:i?B|i)?|B)?\s*$/i.exec(text) ?? [];
  if (!digits) throw new RangeError(`'${text}' is not a size: write one like 4096, 100M or 1.5G.`);
  if (fraction && !unit)
    throw new RangeError(`'${text}' is a fraction of a byte: add a unit, as in 1.5G.`);
  const scale = 1024n ** BigInt(PREFIXES.indexOf(unit.toUpperCase()));
  return exactly((BigInt(digits + fraction) * scale) / 10n ** BigInt(fraction.length), text);
}

export function parseCount(text) {
  if (!/^\s*\d+\s*$/.test(text))
    throw new RangeError(`'${text}' is not a whole number: write one like 5000.`);
  return exactly(BigInt(text), text);
}

// The shortest whole number and unit that parseSize reads as just this size.
export function typedSize(size) {
  let power = 0;
  while (power < 5 && size && size % 1024 ** (power + 1) === 0) power++;
  return `${size / 1024 ** power}${PREFIXES[power]}`;
}
