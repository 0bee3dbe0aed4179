// QR codes (ISO/IEC 18004), as far as an authenticator's key needs them: bytes, correction level L,
// versions 4 to 9, and always mask 0.
import {svg} from './dom.js';

// `data` and `check` are the bytes of each block. `marks` place the alignment patterns.
const VERSIONS = [
  {number: 4, blocks: 1, data: 80, check: 20, marks: [6, 26]},
  {number: 5, blocks: 1, data: 108, check: 26, marks: [6, 30]},
  {number: 6, blocks: 2, data: 68, check: 18, marks: [6, 34]},
  {number: 7, blocks: 2, data: 78, check: 20, marks: [6, 22, 38]},
  {number: 8, blocks: 2, data: 97, check: 24, marks: [6, 24, 42]},
  {number: 9, blocks: 2, data: 116, check: 30, marks: [6, 26, 46]},
];
const FORMAT_BITS = 0x77c4; // level L and mask 0, with their check bits
const VERSION_BITS = {7: 0x07c94, 8: 0x085bc, 9: 0x09a99};
const QUIET_ZONE = 4;

const range = length => [...Array(length).keys()];
const binary = (value, width) => value.toString(2).padStart(width, '0');

// In GF(256).
const times = (one, other) =>
  range(8).reduce(
    (product, bit) =>
      (product << 1) ^ ((product >> 7) * 0x11d) ^ (((other >> (7 - bit)) & 1) * one),
    0,
  );

// Reed-Solomon: the remainder of the block by (x - 1)(x - 2)(x - 4)...
function checkBytes(block, length) {
  let divisor = [1];
  for (let root = 1; divisor.length <= length; root = times(root, 2)) {
    divisor = [...divisor, 0].map(
      (term, index, terms) => term ^ times(terms[index - 1] ?? 0, root),
    );
  }
  return block.reduce(
    (rest, byte) =>
      rest.map((_, index) => (rest[index + 1] ?? 0) ^ times(divisor[index + 1], byte ^ rest[0])),
    Array(length).fill(0),
  );
}

function bitsOf(bytes, {blocks, data, check}) {
  const message = `0100${[bytes.length, ...bytes].map(byte => binary(byte, 8)).join('')}0000`
    .padEnd(8 * blocks * data, '1110110000010001')
    .match(/.{8}/g)
    .map(byte => parseInt(byte, 2));
  const parts = range(blocks).map(index => message.slice(index * data, (index + 1) * data));
  const interleave = lists =>
    lists[0].flatMap((_, index) => lists.map(list => binary(list[index], 8))).join('');
  return interleave(parts) + interleave(parts.map(part => checkBytes(part, check)));
}

// The modules that carry no data. The rest are undefined.
function patterns({number, marks}) {
  const size = 17 + 4 * number;
  const grid = range(size).map(() => Array(size));
  const set = (x, y, dark) => x >= 0 && x < size && grid[y] && (grid[y][x] = Boolean(dark));
  const rings = (x, y, darkness) =>
    range(2 * darkness.length - 1)
      .map(step => step - darkness.length + 1)
      .forEach((dx, _, steps) =>
        steps.forEach(dy => set(x + dx, y + dy, darkness[Math.max(Math.abs(dx), Math.abs(dy))])),
      );

  for (const [x, y] of [
    [3, 3],
    [size - 4, 3],
    [3, size - 4],
  ])
    rings(x, y, [1, 1, 0, 1, 0]);
  marks.forEach(x => marks.forEach(y => grid[y][x] === undefined && rings(x, y, [1, 0, 1])));
  for (let at = 8; at < size - 8; at++) grid[6][at] = grid[at][6] = at % 2 === 0;
  for (const bit of range(15)) {
    const dark = (FORMAT_BITS >> bit) & 1;
    set(8, bit < 8 ? bit + (bit > 5) : size - 15 + bit, dark);
    set(bit < 8 ? size - 1 - bit : 14 - bit + (bit === 8), 8, dark);
  }
  set(8, size - 8, true);
  for (const bit of range(VERSION_BITS[number] ? 18 : 0)) {
    const [far, near] = [size - 11 + (bit % 3), Math.floor(bit / 3)];
    grid[far][near] = grid[near][far] = Boolean((VERSION_BITS[number] >> bit) & 1);
  }
  return grid;
}

// Rows of booleans, true for dark; or null if the text has over 230 bytes.
export function qrModules(text) {
  const bytes = new TextEncoder().encode(text);
  const version = VERSIONS.find(({blocks, data}) => bytes.length + 2 <= blocks * data);
  if (!version) return null;
  const bits = bitsOf(bytes, version);
  const grid = patterns(version);
  const rows = range(grid.length);
  let next = 0;
  // Up and down in columns of two, from the right, and past the timing pattern in column 6.
  for (let right = grid.length - 1; right > 0; right -= right === 8 ? 3 : 2) {
    for (const y of rows.reverse()) {
      for (const x of [right, right - 1])
        grid[y][x] ??= (bits[next++] === '1') !== ((x + y) % 2 === 0);
    }
  }
  return grid;
}

export function qrCode(text, label) {
  const grid = qrModules(text);
  if (!grid) return null;
  const side = grid.length + 2 * QUIET_ZONE;
  const squares = grid.flatMap((row, y) =>
    row.map((dark, x) => (dark ? `M${x} ${y}h1v1h-1z` : '')),
  );
  return svg(
    'svg.qr',
    {
      viewBox: `${-QUIET_ZONE} ${-QUIET_ZONE} ${side} ${side}`,
      width: 4 * side,
      height: 4 * side,
      role: 'img',
      'aria-label': label,
    },
    svg('path', {d: squares.join('')}),
  );
}
