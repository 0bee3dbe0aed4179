// The hourly metering records, summed over a period, and as CSV.
import {call, getAll} from '../lib/api.js';
import {fill, h, patch, save} from '../lib/dom.js';
import {chosen, entry, filters, menu, tenantMenu, tenantOf} from '../lib/filters.js';
import {Plot} from '../lib/plot.js';
import {region} from '../lib/region.js';
import {table} from '../lib/table.js';
import {bytes, compact, count, moment} from '../lib/units.js';
import {button, card, empty, heading, muted, notice, stat} from '../lib/widgets.js';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const PERIODS = [
  ['day', 'Last 24 hours'],
  ['week', 'Last 7 days'],
  ['month', 'This month'],
  ['last-month', 'Last month'],
  ['dates', 'Between dates'],
];
const SUMMED = ['byte_hours', 'read_bytes', 'write_bytes', 'read_ops', 'write_ops', 'metadata_ops'];

const decimal = new Intl.NumberFormat('en', {minimumFractionDigits: 3, maximumFractionDigits: 3});
const gbHours = sums => decimal.format(sums.byte_hours / 1e9);
const dateOf = time => moment(time).slice(0, 10);

// The first hour, and the one after the last.
function boundsOf(period, params) {
  const now = new Date();
  const after = step => (Math.floor(now / step) + 1) * step;
  const month = offset => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + offset);
  return {
    day: [after(HOUR) - DAY, after(HOUR)],
    week: [after(DAY) - 7 * DAY, after(DAY)],
    month: [month(0), month(1)],
    'last-month': [month(-1), month(0)],
    dates: [Date.parse(params.since) || month(0), Date.parse(params.until) || after(DAY)],
  }[period];
}

function add(sums, record) {
  SUMMED.forEach(key => (sums[key] = (sums[key] ?? 0) + Number(record[key])));
  return sums;
}

// By id, since a name can be used again once its volume is deleted.
function byVolume(records) {
  const volumes = new Map();
  for (const record of records) {
    const sums = volumes.get(record.volume_id) ?? {
      name: `${record.tenant}/${record.volume}`,
      hours: 0,
    };
    sums.hours++;
    volumes.set(record.volume_id, add(sums, record));
  }
  return [...volumes.values()];
}

function totals(records) {
  const sums = records.reduce(add, Object.fromEntries(SUMMED.map(key => [key, 0])));
  return h(
    'div.stats',
    stat('Stored', [gbHours(sums), h('small', ' GB-hours')], 'A GB is 10⁹ bytes'),
    stat('Read', bytes(sums.read_bytes), `${count(sums.read_ops)} operations`),
    stat('Written', bytes(sums.write_bytes), `${count(sums.write_ops)} operations`),
    stat('Metadata', compact(sums.metadata_ops), 'Operations'),
  );
}

const volumeTable = ({records, final_until: finalUntil}) =>
  card(
    'By volume',
    records.some(record => !record.final) &&
      muted(`Hours from ${moment(finalUntil).slice(0, 16)} UTC are not final yet`),
    table(
      'Usage by volume',
      [
        ['Volume', sums => h('strong', sums.name)],
        ['Hours', sums => count(sums.hours), 'number'],
        ['GB-hours', gbHours, 'number'],
        ['Read', sums => bytes(sums.read_bytes), 'number'],
        ['Written', sums => bytes(sums.write_bytes), 'number'],
        ['Reads', sums => count(sums.read_ops), 'number'],
        ['Writes', sums => count(sums.write_ops), 'number'],
        ['Metadata ops', sums => count(sums.metadata_ops), 'number'],
      ],
      byVolume(records),
      empty('No usage in this period', 'A volume has a record for each hour of its life.'),
    ),
  );

function usagePlots(start, end) {
  const step = end - start <= 3 * DAY ? HOUR : DAY * Math.ceil((end - start) / (400 * DAY));
  const about = step === HOUR ? 'each hour' : step === DAY ? 'each day' : `each ${step / DAY} days`;
  const stored = new Plot({
    title: 'Stored',
    about: `GB-hours ${about}`,
    format: compact,
    least: 0.001,
    bars: true,
  });
  const moved = new Plot({
    title: 'Moved',
    about,
    format: bytes,
    binary: true,
    least: 1024,
    bars: true,
  });

  function show(records) {
    const series = (name, colour, key, unit = 1) => {
      const values = Array(Math.max(0, Math.ceil((end - start) / step))).fill(0);
      records.forEach(
        record =>
          (values[Math.floor((Date.parse(record.hour) - start) / step)] += record[key] / unit),
      );
      return {name, colour, values};
    };
    stored.show({start, step, series: [series('GB-hours', 0, 'byte_hours', 1e9)]});
    moved.show({
      start,
      step,
      series: [series('Read', 1, 'read_bytes'), series('Written', 2, 'write_bytes')],
    });
  }
  return {element: h('div.pair', stored.element, moved.element), show};
}

export function usagePage(params, signal) {
  const period = chosen(params.period, PERIODS);
  const [start, end] = boundsOf(period, params);
  const query = {
    tenant: tenantOf(params),
    since: new Date(start).toISOString(),
    until: new Date(end).toISOString(),
  };
  const [refusal, above, below] = [h('div.refusal'), h('div'), h('div')];
  const plots = usagePlots(start, end);

  async function load() {
    const usage = await getAll('/v1/usage', 'records', query, signal);
    patch(above, totals(usage.records));
    plots.show(usage.records);
    patch(below, volumeTable(usage));
  }

  // A link could not carry the token.
  function download() {
    fill(refusal);
    const name = ['usage', query.tenant, dateOf(start), dateOf(end - 1)].filter(Boolean).join('_');
    call('GET', '/v1/usage.csv', {query, raw: true}).then(
      text => save(`${name}.csv`, new Blob([text], {type: 'text/csv'})),
      error => fill(refusal, notice('bad', error.message)),
    );
  }

  return [
    heading(
      'Usage',
      'Metered by the servers, by the hour, in UTC',
      button('Download CSV', download, 'primary'),
    ),
    refusal,
    filters(
      tenantMenu(params, signal),
      menu('period', 'Period', PERIODS, period),
      period === 'dates' && [
        entry('since', 'From (UTC)', dateOf(start), {type: 'date'}),
        entry('until', 'Before (UTC)', dateOf(end), {type: 'date'}),
      ],
    ),
    region(signal, load, {fixed: [above, plots.element, below]}).element,
  ];
}
