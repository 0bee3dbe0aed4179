import {h} from './dom.js';
import {count, NONE} from './units.js';

const MOST_ROWS = 500;

// A column is [title, cell(row), kind], or false to leave it out. Its kind may be `number`, or
// `prose` for text that wraps.
export function table(label, columns, rows, ifEmpty) {
  if (!rows.length) return ifEmpty;
  const shown = columns.filter(Boolean);
  return [
    h(
      'div.scroller',
      {tabindex: 0, role: 'group', 'aria-label': label},
      h(
        'table',
        h(
          'thead',
          h(
            'tr',
            shown.map(([title, , kind]) => h('th', {scope: 'col', class: kind}, title)),
          ),
        ),
        h(
          'tbody',
          rows.slice(0, MOST_ROWS).map(row =>
            h(
              'tr',
              shown.map(([, cell, kind]) => h('td', {class: kind}, cell(row) ?? NONE)),
            ),
          ),
        ),
      ),
    ),
    rows.length > MOST_ROWS &&
      h('footer.muted', `The first ${MOST_ROWS} of ${count(rows.length)}.`),
  ];
}
