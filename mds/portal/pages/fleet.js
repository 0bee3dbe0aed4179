// The overview's tables of StorageSets, nodes, targets and metadata servers.
import {h} from '../lib/dom.js';
import {table} from '../lib/table.js';
import {bandwidth, bytes, count, counted, duration, moment, percent} from '../lib/units.js';
import {badge, bar, card, empty, muted, space} from '../lib/widgets.js';

const byName = new Intl.Collator('en', {numeric: true}).compare;
const state = each => [badge(each.state), each.duty !== 'active' && badge(each.duty)];
const ailingFirst = (one, other) => (one.state === 'up') - (other.state === 'up');

function rebuild(set) {
  const {rebuilt_bytes: done, rebuild_total_bytes: total, rebuild_left_sec: left} = set;
  return h(
    'div.rebuild',
    h(
      'div',
      h('strong', set.name),
      muted(
        total
          ? `${percent(Math.min(done, total), total)} · ${bytes(done)} of about ${bytes(total)}`
          : 'Counting shards…',
        left > 0 && ` · ${duration(left)} left`,
      ),
    ),
    bar(`Rebuild of ${set.name}`, done, total),
    muted(
      `${counted(set.rebuilding_slots, 'slot')} being rebuilt, ${count(set.waiting_slots)} waiting`,
    ),
  );
}

export function rebuilds(sets) {
  const busy = sets.filter(set => set.rebuilding_slots);
  return busy.length > 0 && card('Rebuilding', null, busy.map(rebuild));
}

export const storageSets = sets =>
  card(
    'StorageSets',
    muted('Sizes are before parity'),
    table(
      'StorageSets',
      [
        ['Name', set => h('strong', set.name)],
        ['State', set => badge(set.state)],
        ['Code', set => set.ec],
        ['Nodes', set => count(set.nodes.length), 'number'],
        ['Volumes', set => count(set.volumes), 'number'],
        ['Used', set => space(set.capacity_bytes - set.free_bytes, set.capacity_bytes)],
        [
          'Guaranteed',
          set =>
            set.bandwidth && [
              bandwidth(set.guaranteed_bandwidth),
              muted(` of ${bandwidth(set.bandwidth)}`),
            ],
        ],
        ['Last scrub (UTC)', set => moment(set.last_scrub)],
      ],
      sets,
      empty('No StorageSets yet', 'Group some nodes with bulkhead storageset create.'),
    ),
  );

export const nodes = all =>
  card(
    'Nodes',
    null,
    table(
      'Nodes',
      [
        ['Name', node => h('strong', node.name)],
        ['State', state],
        ['Address', node => node.address || null],
        ['Rack', node => node.rack || null],
        ['StorageSets', node => node.storagesets.join(', ') || null],
        ['Targets up', node => `${node.targets_up} of ${node.targets.length}`, 'number'],
        ['Stored', node => (node.targets_up ? bytes(node.used_bytes) : null), 'number'],
        ['Free', node => (node.targets_up ? bytes(node.free_bytes) : null), 'number'],
      ],
      all.toSorted((one, other) => ailingFirst(one, other) || byName(one.name, other.name)),
      empty('No nodes yet', 'Admit one with bulkhead node token and bulkhead node join.'),
    ),
  );

export const targets = all =>
  card(
    'Targets',
    null,
    table(
      'Targets',
      [
        ['Id', target => h('strong', String(target.id))],
        ['State', state],
        ['Node', target => target.node],
        ['Path', target => h('code', target.path), 'prose'],
        [
          'Drive',
          target =>
            target.capacity_bytes
              ? space(target.capacity_bytes - target.free_bytes, target.capacity_bytes)
              : null,
        ],
        ['Mended', target => count(target.mended_shards), 'number'],
        ['Damaged', target => count(target.damaged_shards), 'number'],
      ],
      all.toSorted((one, other) => ailingFirst(one, other) || byName(one.node, other.node)),
      empty('No targets yet', 'A node brings its drives when it first starts.'),
    ),
  );

export const metadataServers = ({mds, primary}) =>
  card(
    'Metadata servers',
    null,
    table(
      'Metadata servers',
      [
        [
          'Address',
          member => [
            h('strong', member.address),
            member.address === primary && h('div.muted', 'Serves the realm'),
          ],
        ],
        ['State', member => badge(member.up ? 'up' : 'down')],
        ['Duty', member => member.state],
        ['Primaries', member => member.primaries, 'number'],
        ['Copies', member => member.copies, 'number'],
      ],
      mds,
      empty('None is known'),
    ),
  );
