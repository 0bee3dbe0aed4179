// Says what is wrong with the realm, the worst first.
import {h} from '../lib/dom.js';
import {counted} from '../lib/units.js';

const NEARLY_FULL = 0.9;
const MOST_SHOWN = 8;

const listed = names =>
  names.slice(0, 5).join(', ') + (names.length > 5 ? ` and ${names.length - 5} more` : '');
const down = (noun, names) =>
  names.length > 0 && ['warn', `${counted(names.length, noun)} down: ${listed(names)}.`];

const stopped = volumes =>
  volumes
    .filter(volume => volume.state === 'stopped')
    .map(volume => ['bad', `Volume ${volume.name} is stopped: ${volume.cause}`]);

function ofStorageSet(set) {
  const name = `StorageSet ${set.name}`;
  return [
    set.state === 'unavailable' && [
      'bad',
      `${name} has lost more shards than its code can make up for.`,
    ],
    set.damaged_shards > 0 && [
      'bad',
      `${name} has ${counted(set.damaged_shards, 'shard')} beyond repair: bulkhead fsck lists the files.`,
    ],
    set.state === 'degraded' && [
      'warn',
      `${name} is degraded: its data can be read, but is not fully protected.`,
    ],
    set.obstacle && ['warn', `Repair of ${name} is held up: ${set.obstacle}`],
    set.free_bytes < set.capacity_bytes * (1 - NEARLY_FULL) && [
      'warn',
      `${name} is over 90% full.`,
    ],
  ];
}

function banner(found, allWell) {
  const problems = ['bad', 'warn'].flatMap(tone => found.filter(problem => problem?.[0] === tone));
  const tone = problems[0]?.[0] ?? 'good';
  const title = {good: 'Healthy', warn: 'Needs attention', bad: 'Needs attention now'}[tone];
  return h(
    `section.health.${tone}`,
    {role: 'status'},
    h('h2', title),
    problems.length
      ? h(
          'ul',
          problems.slice(0, MOST_SHOWN).map(([, text]) => h('li', text)),
          problems.length > MOST_SHOWN && h('li', `And ${problems.length - MOST_SHOWN} more.`),
        )
      : h('p', allWell),
  );
}

export function realmHealth(status, mds) {
  const broken = status.nodes
    .filter(node => node.state === 'up')
    .flatMap(node => node.targets)
    .filter(target => ['down', 'failed', 'lost'].includes(target.state));
  return banner(
    [
      status.mds_fault && ['bad', `The MDS has a fault: ${status.mds_fault}`],
      ...stopped(status.volumes),
      ...status.storagesets.flatMap(ofStorageSet),
      down(
        'node',
        status.nodes.filter(node => node.state !== 'up').map(node => node.name),
      ),
      down(
        'target',
        broken.map(target => `${target.id} on ${target.node}`),
      ),
      down(
        'metadata server',
        mds.mds.filter(member => !member.up).map(member => member.address),
      ),
      mds.etcd_fault && ['warn', `No MDS can take over from another: ${mds.etcd_fault}`],
      mds.short_families > 0 && [
        'warn',
        `A copy is missing for ${counted(mds.short_families, 'set')} of metadata.`,
      ],
    ],
    status.settling
      ? 'Nothing is known to be wrong. Some nodes have yet to report.'
      : 'All data is fully protected, and every server is up.',
  );
}

export function tenantHealth(tenants, volumes) {
  const nearQuota = (name, used, quota) =>
    quota && used >= quota * NEARLY_FULL && ['warn', `${name} has used over 90% of its quota.`];
  return banner(
    [
      ...stopped(volumes),
      ...tenants.map(each => nearQuota(`Tenant ${each.name}`, each.used_bytes, each.quota_bytes)),
      ...volumes.map(each => nearQuota(`Volume ${each.name}`, each.family_bytes, each.quota_bytes)),
    ],
    'No volume is stopped or near its quota.',
  );
}
