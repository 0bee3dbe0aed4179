// The list of volumes.
import {getAll, tenantPath} from '../lib/api.js';
import {h} from '../lib/dom.js';
import {entry, filters, tenantMenu, tenantOf} from '../lib/filters.js';
import {volumeHref} from '../lib/place.js';
import {region} from '../lib/region.js';
import {may} from '../lib/session.js';
import {table} from '../lib/table.js';
import {bandwidth, count} from '../lib/units.js';
import {badge, button, empty, heading, link, space} from '../lib/widgets.js';
import {createVolume} from './volume_forms.js';

const REFRESH_MS = 10_000;

const noneYet = () =>
  empty('No volumes yet', may('change') && 'Make the first with New volume, on the Volumes page.');

export const volumeTable = (volumes, ifEmpty = noneYet()) =>
  table(
    'Volumes',
    [
      ['Name', volume => link(volumeHref(volume.name), volume.name)],
      ['State', volume => badge(volume.state)],
      ['StorageSet', volume => volume.storageset],
      ['Used', volume => space(volume.family_bytes, volume.quota_bytes)],
      ['Cap', volume => volume.max_bandwidth && bandwidth(volume.max_bandwidth), 'number'],
      ['Guarantee', volume => volume.min_bandwidth && bandwidth(volume.min_bandwidth), 'number'],
      ['Weight', volume => volume.weight, 'number'],
      ['Snapshots', volume => count(volume.snapshots), 'number'],
      ['Clients', volume => count(volume.clients), 'number'],
    ],
    volumes,
    ifEmpty,
  );

export function volumesPage(params, signal) {
  const tenant = tenantOf(params);
  const wanted = (params.find ?? '').trim().toLowerCase();

  async function load() {
    const {volumes} = await getAll(
      `${tenant ? tenantPath(tenant) : '/v1'}/volumes`,
      'volumes',
      {},
      signal,
    );
    return h(
      'div.card',
      volumeTable(
        volumes.filter(volume => volume.name.includes(wanted)),
        wanted ? empty('No volume matches', 'Try a shorter part of its name.') : noneYet(),
      ),
    );
  }

  return [
    heading(
      'Volumes',
      'Each is a namespace with its own key, quota and QoS',
      may('change') && button('New volume', () => createVolume(tenant, signal), 'primary'),
    ),
    filters(
      tenantMenu(params, signal),
      entry('find', 'Name contains', params.find, {type: 'search'}),
    ),
    region(signal, load, {everyMs: REFRESH_MS}).element,
  ];
}
