// Plots of /v1/activity/history: a line for each tenant or volume, or one volume's reads and writes.
import {get} from '../lib/api.js';
import {h} from '../lib/dom.js';
import {palette, Plot} from '../lib/plot.js';
import {region} from '../lib/region.js';
import {bandwidth, compact, latency, perSecond} from '../lib/units.js';

const MOST_SERIES = 8;
const REFRESH_MS = {recent: 2000, day: 30_000};

export const SPANS = [
  ['recent', '5 minutes'],
  ['day', '24 hours'],
];

// A measure is the sum of its `fields`. `limit` is what follows max_ and min_ in a volume's QoS.
const MEASURES = {
  bandwidth: {
    title: 'Throughput',
    about: 'read and written, before parity',
    format: bandwidth,
    binary: true,
    least: 1024,
    fields: ['read_bytes_per_sec', 'write_bytes_per_sec'],
    limit: 'bandwidth',
  },
  iops: {
    title: 'Data operations',
    about: 'reads and writes',
    format: perSecond,
    fields: ['read_ops_per_sec', 'write_ops_per_sec'],
    limit: 'iops',
  },
  metadata: {
    title: 'Metadata operations',
    about: 'at the MDS',
    format: perSecond,
    fields: ['metadata_ops_per_sec'],
    limit: 'metadata_ops',
  },
  latency: {
    title: 'Latency',
    about: 'mean, at the servers',
    format: latency,
    least: 100,
    fields: ['latency_us'],
    scale: value => value || null,
  },
  throttled: {
    title: 'Throttling',
    about: 'seconds held back, each second',
    least: 0.1,
    format: value => `${compact(value)} s/s`,
    fields: ['throttled_ms_per_sec'],
    scale: value => value / 1000,
    idle: 'Nothing was throttled',
  },
  queue: {
    title: 'Queue depth',
    about: 'mean requests under way',
    format: compact,
    least: 0.1,
    fields: ['queue_depth_milli'],
    scale: value => value / 1000,
  },
};

const valuesOf = ({fields, scale = value => value}, rates) =>
  rates[fields[0]].map((_, index) =>
    scale(fields.reduce((total, field) => total + rates[field][index], 0)),
  );

function ofOneVolume(measure, {total}) {
  const whole = {name: 'Total', colour: 0, values: valuesOf(measure, total)};
  return measure.fields.length === 1
    ? [whole]
    : [
        {...whole, area: true},
        ...['Read', 'Written'].map((name, index) => ({
          name,
          colour: index + 1,
          values: total[measure.fields[index]],
        })),
      ];
}

function linesOf({series}, tenant, colourer) {
  const lines = series
    .map(rates => ({
      rates,
      name: [!tenant && rates.tenant, rates.volume].filter(Boolean).join('/') || rates.tenant,
    }))
    .sort((one, other) => one.name.localeCompare(other.name));
  const colours = colourer(lines.map(line => line.name));
  return lines.map(line => ({...line, colour: colours.get(line.name)}));
}

// Repair, scrub and compaction get a line only where they show.
function ofMany(measure, lines, {background}) {
  const values = background ? valuesOf(measure, background) : [];
  return lines
    .map(line => ({...line, values: valuesOf(measure, line.rates)}))
    .concat(values.some(Boolean) ? {name: 'Background', colour: 'other', values} : []);
}

// `query` is the route's. For one volume, `qos` gives its settings, to draw them as rules.
export function trafficPlots(signal, query, names = Object.keys(MEASURES), qos = () => ({})) {
  const plots = names.map(name => [MEASURES[name], new Plot(MEASURES[name])]);
  const colourer = palette();
  const remark = h('p.remark');

  async function load() {
    const history = await get(
      '/v1/activity/history',
      {...query, limit: query.volume ? 0 : MOST_SERIES},
      signal,
    );
    const lines = linesOf(history, query.tenant, colourer);
    for (const [measure, plot] of plots) {
      plot.show({
        start: history.start_ms,
        step: history.step_ms,
        series: query.volume ? ofOneVolume(measure, history) : ofMany(measure, lines, history),
        rules: [
          ['Cap', 'max'],
          ['Guarantee', 'min'],
        ].map(([name, end]) => ({name, value: qos()[`${end}_${measure.limit}`]})),
      });
    }
    remark.textContent =
      history.count > MOST_SERIES
        ? `The plots show the busiest ${MOST_SERIES} of ${history.count}.`
        : '';
  }

  const fixed = [
    h(
      'div.pair',
      plots.map(([, plot]) => plot.element),
    ),
    remark,
  ];
  return region(signal, load, {everyMs: REFRESH_MS[query.span ?? 'recent'], fixed}).element;
}
