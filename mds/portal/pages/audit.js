// The audit log, newest first. The API filters by tenant and time; the rest is done here.
import {get, tenantPath} from '../lib/api.js';
import {h, patch} from '../lib/dom.js';
import {chosen, entry, filters, menu, tenantMenu, tenantOf} from '../lib/filters.js';
import {region} from '../lib/region.js';
import {table} from '../lib/table.js';
import {count, moment} from '../lib/units.js';
import {badge, button, empty, heading} from '../lib/widgets.js';

const PAGE_ROWS = 25;
const SEARCH_ROWS = 500;
const MOST_CALLS = 10; // for one page, so that a search with no match does not read six years
const RESULTS = [
  ['', 'Any'],
  ['done', 'Done'],
  ['refused', 'Refused'],
  ['asked', 'Asked'],
];

const placeOf = record => [record.tenant, record.volume].filter(Boolean).join('/');
const textOf = record =>
  [
    record.action,
    record.actor?.name,
    record.actor?.address,
    placeOf(record),
    record.subject,
    record.refusal,
    ...record.details,
  ]
    .join('\n')
    .toLowerCase();

const recordTable = (records, ifEmpty) =>
  table(
    'Audit records',
    [
      ['Time (UTC)', record => [moment(record.time), h('div.muted', `No. ${record.seq}`)]],
      ['Action', record => h('strong', record.action)],
      ['Result', record => badge(record.result)],
      [
        'By',
        ({actor}) => actor && [actor.name || 'not signed in', h('div.muted', actor.address)],
        'prose',
      ],
      [
        'On',
        record =>
          placeOf(record) || record.subject
            ? [h('div', placeOf(record)), h('div', record.subject)]
            : null,
        'prose',
      ],
      [
        'Details',
        record => [
          record.refusal && h('div', record.refusal),
          h(
            'div.details',
            record.details.map(detail => h('code', detail)),
          ),
        ],
        'prose',
      ],
    ],
    records,
    ifEmpty,
  );

// A place in the log is the `after` of a reply, and the number of the last record seen in it.
async function readPage(fetchRecords, matches, from) {
  const records = [];
  let {after, below} = from;
  for (let calls = 0; calls < MOST_CALLS; calls++) {
    const reply = await fetchRecords(after);
    for (const record of reply.records.filter(each => each.seq < below && matches(each))) {
      if (records.length === PAGE_ROWS) return {records, next: {after, below: records.at(-1).seq}};
      records.push(record);
    }
    if (!reply.next) return {records, next: null};
    after = reply.next;
    if (records.length === PAGE_ROWS) break;
  }
  return {records, next: {after, below}};
}

export function auditPage(params, signal) {
  const tenant = tenantOf(params);
  const result = chosen(params.result, RESULTS);
  const wanted = (params.find ?? '').trim().toLowerCase();
  const matches = record =>
    (!result || record.result === result) && textOf(record).includes(wanted);
  const fetchRecords = after =>
    get(
      `${tenant ? tenantPath(tenant) : '/v1'}/audit/records`,
      {
        since: params.since,
        until: params.until,
        after,
        limit: result || wanted ? SEARCH_ROWS : PAGE_ROWS,
      },
      signal,
    );

  const trail = [{below: Infinity}]; // where each page begins, up to the one shown
  let next = null;
  const [rows, place] = [h('div'), h('span.muted', {role: 'status'})];
  const turn = (label, step) =>
    button(label, ({target}) => {
      if (target.ariaDisabled === 'true') return;
      newer.ariaDisabled = older.ariaDisabled = 'true';
      step();
      log.refresh();
    });
  const newer = turn('Newer', () => trail.pop());
  const older = turn('Older', () => trail.push(next));

  async function load() {
    const page = await readPage(fetchRecords, matches, trail.at(-1));
    next = page.next;
    patch(
      rows,
      recordTable(
        page.records,
        next
          ? empty('No match so far', 'Choose Older to search further back, or narrow the dates.')
          : empty('No records match', 'Widen the dates, or clear a filter.'),
      ),
    );
    place.textContent = `Page ${count(trail.length)}`;
    newer.ariaDisabled = String(trail.length === 1);
    older.ariaDisabled = String(!next);
  }

  const log = region(signal, load, {
    fixed: h('div.card', rows, h('footer', place, h('div.tools', newer, older))),
  });
  return [
    heading(
      'Audit log',
      'Every admin action, refusal and mount, newest first',
      button('Refresh', () => {
        trail.length = 1;
        log.refresh();
      }),
    ),
    filters(
      tenantMenu(params, signal),
      entry('since', 'From (UTC)', params.since, {type: 'date'}),
      entry('until', 'Before (UTC)', params.until, {type: 'date'}),
      menu('result', 'Result', RESULTS, result),
      entry('find', 'Contains', params.find, {type: 'search', placeholder: 'any text'}),
    ),
    log.element,
  ];
}
