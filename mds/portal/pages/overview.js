// The first page: the whole realm for those who may see it, and otherwise the user's tenants.
import {getAll} from '../lib/api.js';
import {h, patch} from '../lib/dom.js';
import {href} from '../lib/place.js';
import {region} from '../lib/region.js';
import {may, session} from '../lib/session.js';
import {table} from '../lib/table.js';
import {bytes, count, counted} from '../lib/units.js';
import {card, empty, fullness, heading, link, space, stat} from '../lib/widgets.js';
import * as fleet from './fleet.js';
import {realmHealth, tenantHealth} from './health.js';
import {trafficPlots} from './traffic.js';
import {volumeTable} from './volumes.js';

const REFRESH_MS = 5000;

const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);

function upStat(label, all, isUp) {
  const up = all.filter(isUp).length;
  return stat(
    label,
    [count(up), h('small', ` of ${count(all.length)} up`)],
    up < all.length
      ? h('span.alarm', `${count(all.length - up)} down`)
      : all.length
        ? 'None down'
        : 'None yet',
  );
}

const spaceStat = (label, used, all) =>
  stat(
    label,
    [bytes(used), all > 0 && h('small', ` of ${bytes(all)}`)],
    all ? fullness(label, used, all) : 'No limit',
  );

const tenantTable = tenants =>
  card(
    'Tenants',
    null,
    table(
      'Tenants',
      [
        ['Name', tenant => link(href('volumes', {tenant: tenant.name}), tenant.name)],
        ['Volumes', tenant => count(tenant.volumes), 'number'],
        ['Inodes', tenant => count(tenant.inodes), 'number'],
        ['Used', tenant => space(tenant.used_bytes, tenant.quota_bytes)],
      ],
      tenants.toSorted((one, other) => other.used_bytes - one.used_bytes),
      empty('No tenants yet', 'Make one with bulkhead tenant create.'),
    ),
  );

async function wholeRealm(signal) {
  const [status, mds, {tenants}] = await Promise.all([
    getAll('/v1/status', 'nodes', {}, signal),
    getAll('/v1/mds', 'mds', {}, signal),
    getAll('/v1/tenants', 'tenants', {}, signal),
  ]);
  const sets = status.storagesets;
  const targets = status.nodes
    .flatMap(node => node.targets)
    .filter(target => target.state !== 'removed');
  const capacity = sum(sets, 'capacity_bytes');
  return [
    [
      realmHealth(status, mds),
      h(
        'div.stats',
        spaceStat('Capacity used', capacity - sum(sets, 'free_bytes'), capacity),
        upStat('Nodes', status.nodes, node => node.state === 'up'),
        upStat('Targets', targets, target => target.state === 'up'),
        upStat('Metadata servers', mds.mds, member => member.up),
      ),
      fleet.rebuilds(sets),
    ],
    [
      fleet.storageSets(sets),
      h('div.pair', tenantTable(tenants), fleet.metadataServers(mds)),
      fleet.nodes(status.nodes),
      fleet.targets(targets),
    ],
  ];
}

async function ownTenants(signal) {
  const [{tenants}, {volumes}] = await Promise.all([
    getAll('/v1/tenants', 'tenants', {}, signal),
    getAll('/v1/volumes', 'volumes', {}, signal),
  ]);
  const own = session.who.tenant && tenants[0];
  return [
    [
      tenantHealth(tenants, volumes),
      h(
        'div.stats',
        spaceStat('Space used', sum(tenants, 'used_bytes'), own?.quota_bytes),
        stat('Volumes', count(volumes.length), counted(sum(volumes, 'snapshots'), 'snapshot')),
        stat(
          'Inodes',
          count(sum(tenants, 'inodes')),
          own?.quota_inodes ? `Of ${count(own.quota_inodes)}` : 'Files and directories',
        ),
        stat('Clients', count(sum(volumes, 'clients')), 'Mounted now'),
      ),
    ],
    own ? card('Volumes', null, volumeTable(volumes)) : tenantTable(tenants),
  ];
}

export function overviewPage(params, signal) {
  const {tenant} = session.who;
  const [above, below] = [h('div.stack'), h('div.stack')];
  const plots =
    may('activity') &&
    trafficPlots(signal, {tenant, by: tenant ? 'volume' : 'tenant'}, ['bandwidth', 'latency']);
  const load = async () => {
    const [summary, details] = await (may('fleet') ? wholeRealm : ownTenants)(signal);
    patch(above, summary);
    patch(below, details);
  };
  return [
    heading('Overview', tenant ? `Tenant ${tenant}` : 'The whole realm'),
    region(signal, load, {everyMs: REFRESH_MS, fixed: [above, plots, below]}).element,
  ];
}
