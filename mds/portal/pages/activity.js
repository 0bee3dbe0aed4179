// Who is busiest now, and how the traffic has gone.
import {get} from '../lib/api.js';
import {h} from '../lib/dom.js';
import {chosen, filters, menu, switcher, tenantMenu, tenantOf} from '../lib/filters.js';
import {href, volumeHref} from '../lib/place.js';
import {region} from '../lib/region.js';
import {table} from '../lib/table.js';
import {bandwidth, compact, count, latency, NONE, perSecond} from '../lib/units.js';
import {badge, bar, card, empty, heading, link, muted, section, stat} from '../lib/widgets.js';
import {SPANS, trafficPlots} from './traffic.js';

const REFRESH_MS = 2000;
const MOST_ROWS = 10;
const GROUPS = [
  ['tenant', 'Tenants'],
  ['volume', 'Volumes'],
  ['client', 'Clients'],
];
const ORDERS = [
  ['bandwidth', 'Throughput'],
  ['iops', 'Data operations'],
  ['metadata', 'Metadata operations'],
  ['latency', 'Latency'],
  ['queue', 'Queue depth'],
  ['throttled', 'Throttling'],
];

const bytesOf = rates => rates.read_bytes_per_sec + rates.write_bytes_per_sec;
const opsOf = rates => rates.read_ops_per_sec + rates.write_ops_per_sec;

function nameOf({tenant, volume}) {
  return volume
    ? link(volumeHref(`${tenant}/${volume}`), `${tenant}/${volume}`)
    : link(href('activity', {tenant}), tenant);
}

const totals = rates =>
  h(
    'div.stats',
    stat('Read', bandwidth(rates.read_bytes_per_sec), `${compact(rates.read_ops_per_sec)} ops/s`),
    stat(
      'Written',
      bandwidth(rates.write_bytes_per_sec),
      `${compact(rates.write_ops_per_sec)} ops/s`,
    ),
    stat('Metadata', perSecond(rates.metadata_ops_per_sec), 'Operations'),
    stat('Latency', rates.latency_us ? latency(rates.latency_us) : NONE, 'Mean, at the servers'),
  );

const busiest = (now, by) =>
  card(
    'Busiest now',
    now.count > MOST_ROWS && muted(`${MOST_ROWS} of ${count(now.count)}`),
    table(
      'Busiest now',
      [
        [
          by === 'tenant' ? 'Tenant' : 'Volume',
          row => [nameOf(row), row.rates.throttled_ms_per_sec > 0 && badge('throttled')],
        ],
        by === 'client' && [
          'Client',
          row => (row.host ? [row.host, h('div.muted', row.mount_point)] : row.client),
          'prose',
        ],
        ['Share of bytes', row => bar('Share of bytes', bytesOf(row.rates), bytesOf(now.total))],
        ['Read', row => bandwidth(row.rates.read_bytes_per_sec), 'number'],
        ['Written', row => bandwidth(row.rates.write_bytes_per_sec), 'number'],
        by === 'volume' && [
          'Cap',
          row => row.qos?.max_bandwidth && bandwidth(row.qos.max_bandwidth),
          'number',
        ],
        ['Data ops', row => perSecond(opsOf(row.rates)), 'number'],
        ['Metadata ops', row => perSecond(row.rates.metadata_ops_per_sec), 'number'],
        ['Latency', row => (row.rates.latency_us ? latency(row.rates.latency_us) : null), 'number'],
        ['Queue', row => compact(row.rates.queue_depth_milli / 1000), 'number'],
      ],
      now.rows,
      empty('All is quiet', 'Nothing has been read, written or looked up in the last minute.'),
    ),
  );

export function activityPage(params, signal) {
  const tenant = tenantOf(params);
  const groups = GROUPS.slice(tenant ? 1 : 0);
  const by = chosen(params.by, groups);
  const sort = chosen(params.sort, ORDERS);
  const span = chosen(params.span, SPANS);
  const plotted = by === 'tenant' ? by : 'volume';

  async function load() {
    const now = await get('/v1/activity', {tenant, by, sort, limit: MOST_ROWS}, signal);
    return [totals(now.total), busiest(now, by)];
  }

  return [
    heading('Activity', 'What the servers are serving, as they count it'),
    filters(
      tenantMenu(params, signal),
      menu('sort', 'Busiest by', ORDERS, sort),
      switcher('by', 'Group by', groups, by),
    ),
    region(signal, load, {everyMs: REFRESH_MS}).element,
    section([`By ${plotted}`, muted(' · times in UTC')], switcher('span', 'Period', SPANS, span)),
    trafficPlots(signal, {tenant, by: plotted, sort, span}),
  ];
}
