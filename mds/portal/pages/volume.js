// One volume: its figures, limits, traffic, snapshots and clients.
import {get, getAll, volumePath} from '../lib/api.js';
import {h, patch} from '../lib/dom.js';
import {chosen, switcher} from '../lib/filters.js';
import {region} from '../lib/region.js';
import {may} from '../lib/session.js';
import {table} from '../lib/table.js';
import {bandwidth, bytes, count, duration, moment} from '../lib/units.js';
import {
  badge,
  button,
  card,
  empty,
  facts,
  fullness,
  heading,
  muted,
  notice,
  section,
  stat,
} from '../lib/widgets.js';
import {SPANS, trafficPlots} from './traffic.js';
import {changeLimits, takeSnapshot} from './volume_forms.js';

const REFRESH_MS = 10_000;

const quotaStat = (label, used, quota, format) =>
  stat(
    label,
    [format(used), quota && h('small', ` of ${format(quota)}`)],
    quota ? fullness(label, used, quota) : 'No quota',
  );

const figures = volume =>
  h(
    'div.stats',
    quotaStat('Space used', volume.family_bytes, volume.quota_bytes, bytes),
    quotaStat('Inodes', volume.inodes, volume.quota_inodes, count),
    stat('In its files', bytes(volume.used_bytes), 'Without snapshots and clones'),
    stat('Clients', count(volume.clients), 'Mounted now'),
  );

function qos(volume) {
  const limit =
    end =>
    ([, name, format]) =>
      volume[`${end}_${name}`] ? format(volume[`${end}_${name}`]) : muted('none');
  const rate = value => `${count(value)}/s`;
  return card(
    'Quality of service',
    muted(`Weight ${volume.weight}`),
    table(
      'Quality of service',
      [
        ['Resource', ([title]) => title],
        ['Guarantee', limit('min'), 'number'],
        ['Cap', limit('max'), 'number'],
      ],
      [
        ['Bandwidth', 'bandwidth', bandwidth],
        ['Data operations', 'iops', rate],
        ['Metadata operations', 'metadata_ops', rate],
      ],
    ),
  );
}

const details = volume =>
  card(
    'Details',
    badge(volume.state),
    facts([
      ['StorageSet', volume.storageset],
      ['Cipher', volume.cipher],
      volume.key_reference && ['Key reference', h('code', volume.key_reference)],
      volume.origin && ['Clone of', volume.origin],
      volume.retention_sec && ['Write-once for', duration(volume.retention_sec)],
      volume.protect && ['Deletion', 'refused'],
      ['Created', `${moment(volume.created)} UTC`],
    ]),
  );

const snapshotTable = snapshots =>
  card(
    'Snapshots',
    null,
    table(
      'Snapshots',
      [
        [
          'Name',
          each => [h('strong', each.name.split('@')[1]), each.scheduled && badge('scheduled')],
        ],
        ['Taken (UTC)', each => moment(each.created)],
        ['In its files', each => bytes(each.used_bytes), 'number'],
        [
          'Held by it alone',
          each => (each.settling ? muted('counting…') : bytes(each.own_bytes)),
          'number',
        ],
        ['Inodes', each => count(each.inodes), 'number'],
        ['Clients', each => count(each.clients), 'number'],
      ],
      snapshots.toReversed(),
      empty('No snapshots', 'A snapshot keeps the volume as it is now, and copies nothing.'),
    ),
  );

const clientTable = clients =>
  card(
    'Clients',
    null,
    table(
      'Clients',
      [
        ['Host', client => h('strong', client.host), 'prose'],
        [
          'State',
          client => [
            badge(client.connected ? 'connected' : 'silent'),
            client.read_only && badge('read-only'),
          ],
        ],
        ['Mount point', client => h('code', client.mount_point), 'prose'],
        ['Snapshot', client => client.snapshot],
        ['Address', client => client.address],
      ],
      clients,
      empty('Not mounted anywhere'),
    ),
  );

export function volumePage(params, signal) {
  const {tenant, volume: name} = params;
  if (!tenant || !name)
    return [
      heading('Volume'),
      notice('bad', 'This address names no volume: choose one from the list.'),
    ];
  const path = volumePath(tenant, name);
  const span = chosen(params.span, SPANS);
  const [summary, lists] = [h('div.stack'), h('div.stack')];
  let volume = {};
  let below; // These come from the volume's own MDS, so they can fail while the rest does not.

  async function loadLists() {
    const list = key => getAll(`${path}/${key}`, key, {}, signal).then(reply => reply[key]);
    const [snapshots, clients] = await Promise.all([
      list('snapshots'),
      may('clients') && list('clients'),
    ]);
    return [snapshotTable(snapshots), clients && clientTable(clients)];
  }

  async function load() {
    volume = await get(path, {fresh: true}, signal);
    const trouble = volume.cause || volume.advice;
    patch(
      summary,
      trouble &&
        notice(volume.cause ? 'bad' : 'warn', `This volume is ${volume.state}: ${trouble}`),
      figures(volume),
      h('div.pair', qos(volume), details(volume)),
    );
    if (below) return;
    below = region(signal, loadLists, {everyMs: REFRESH_MS});
    if (may('activity')) {
      lists.append(
        section(['Traffic', muted(' · times in UTC')], switcher('span', 'Period', SPANS, span)),
        trafficPlots(signal, {tenant, volume: name, span}, undefined, () => volume),
      );
    }
    lists.prepend(below.element);
    actions.forEach(action => (action.disabled = false));
  }

  const actions = may('change')
    ? [
        button('Take snapshot', () => takeSnapshot(path, below.refresh)),
        button('Change limits', () => changeLimits(path, volume, above.refresh), 'primary'),
      ]
    : [];
  actions.forEach(action => (action.disabled = true));
  const above = region(signal, load, {everyMs: REFRESH_MS, fixed: [summary, lists]});
  return [heading(`${tenant}/${name}`, 'Volume', actions), above.element];
}
