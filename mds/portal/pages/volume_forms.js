// Making a volume, changing its quota and QoS, and taking a snapshot.
import {call, getAll, post, tenantPath} from '../lib/api.js';
import {fill, h, uniqueId} from '../lib/dom.js';
import {dialog, field} from '../lib/form.js';
import {volumeHref} from '../lib/place.js';
import {may, session} from '../lib/session.js';
import {parseCount, parseSize, typedSize} from '../lib/units.js';
import {toast} from '../lib/widgets.js';

const SIZE = {parse: parseSize, type: typedSize};
const COUNT = {parse: parseCount, type: String};
const QUOTAS = [
  ['quota_bytes', 'Quota', SIZE],
  ['quota_inodes', 'Quota of inodes', COUNT],
];
const QOS = [
  ['max_bandwidth', 'Bandwidth cap', SIZE],
  ['min_bandwidth', 'Bandwidth guarantee', SIZE],
  ['max_iops', 'IOPS cap', COUNT],
  ['min_iops', 'IOPS guarantee', COUNT],
  ['max_metadata_ops', 'Metadata ops cap', COUNT],
  ['min_metadata_ops', 'Metadata ops guarantee', COUNT],
  ['weight', 'Weight', COUNT],
];
const NAMING = 'Use a–z, 0–9, dots, - and _.';

// Realm admins set the allowance. Others must stay within it.
function hintFor(name, kind, allowance) {
  if (!allowance || !(name in allowance) || session.who.role === 'realm-admin') {
    return name === 'weight' && 'Its share under load: 1 to 1000.';
  }
  if (allowance[name]) return `You may set up to ${kind.type(allowance[name])}.`;
  return name.startsWith('min_') && 'A realm admin must allow one first.';
}

const inputs = (settings, volume = {}) =>
  h(
    'div.columns',
    settings.map(([name, label, kind]) =>
      field(name, label, {
        value: volume[name] && kind.type(volume[name]),
        hint: hintFor(name, kind, volume.allowance),
        placeholder:
          name === 'weight'
            ? '1'
            : !volume.name && name.startsWith('max_')
              ? 'the tenant’s default'
              : 'none',
      }),
    ),
  );

const sizes = () =>
  h('p.hint', 'Sizes are binary: 100M is 100 MiB. Caps and guarantees are for each second.');

// Only what differs, so that a limit which someone else has just set is not undone.
function changes(read, volume = {}) {
  const values = [...QUOTAS, ...QOS].map(([name, , kind]) => [
    name,
    read(name, text => {
      if (/^\s*(none)?\s*$/i.test(text)) return name === 'weight' && volume.weight ? 1 : null;
      const value = kind.parse(text);
      if (!value && name !== 'weight')
        throw new RangeError('A limit cannot be 0: leave it empty for none.');
      return value;
    }),
  ]);
  return Object.fromEntries(values.filter(([name, value]) => value !== (volume[name] ?? null)));
}

// A text field with suggestions, which is filled in if there is only one.
function suggesting(name, label, attributes, suggestions) {
  const list = h('datalist', {id: uniqueId()});
  const element = field(name, label, {...attributes, list: list.id, required: true});
  const input = element.querySelector('input');
  element.append(list);
  // The field works without them.
  suggestions.then(
    names => {
      fill(
        list,
        names.map(value => h('option', {value})),
      );
      if (names.length === 1 && !input.value && document.activeElement !== input)
        input.value = names[0];
    },
    () => {},
  );
  return element;
}

export function createVolume(chosenTenant, signal) {
  const values = (key, member) =>
    getAll(`/v1/${key}`, key, {}, signal).then(reply => [
      ...new Set(reply[key].map(item => item[member])),
    ]);
  const own = session.who.tenant;
  const key = field('key_reference', 'Key reference', {
    required: true,
    placeholder: 'file:models.key',
    hint: ['Where its clients find the key: what ', h('code', 'bulkhead key create'), ' prints.'],
  });
  const onchange = ({target}) =>
    (key.hidden = key.querySelector('input').disabled = target.value === 'none');

  async function submit(read) {
    const body = {
      name: read('name').trim(),
      storageset: read('storageset').trim(),
      cipher: read('cipher'),
      ...changes(read),
    };
    if (body.cipher !== 'none') body.key_reference = read('key_reference').trim();
    const volume = await post(`${tenantPath(own || read('tenant').trim())}/volumes`, body);
    toast([`Created ${volume.name}. `, volume.warning]);
    location.hash = volumeHref(volume.name);
  }

  dialog(
    'New volume',
    'Create',
    [
      h(
        'div.columns',
        own
          ? field('tenant', 'Tenant', {value: own, disabled: true})
          : suggesting('tenant', 'Tenant', {value: chosenTenant}, values('tenants', 'name')),
        field('name', 'Name', {required: true, hint: NAMING}),
        suggesting(
          'storageset',
          'StorageSet',
          {},
          may('fleet') ? values('storagesets', 'name') : values('volumes', 'storageset'),
        ),
        field('cipher', 'Cipher', {choices: ['aes-256-xts', 'aes-256-gcm', 'none'], onchange}),
      ),
      key,
      inputs(QUOTAS),
      h('details', h('summary', 'Quality of service'), inputs(QOS)),
      sizes(),
    ],
    submit,
  );
}

export function changeLimits(path, volume, done) {
  dialog(
    `Limits of ${volume.name}`,
    'Save',
    [inputs([...QUOTAS, ...QOS], volume), sizes()],
    async read => {
      const body = changes(read, volume);
      if (!Object.keys(body).length) return;
      const {warning} = await call('PATCH', path, {body});
      toast([`Saved the limits of ${volume.name}. `, warning]);
      done();
    },
  );
}

export function takeSnapshot(path, done) {
  const hint = `${NAMING} It waits until each client has flushed its writes.`;
  dialog('Take a snapshot', 'Take', field('name', 'Name', {required: true, hint}), async read => {
    const {name, warning} = await post(`${path}/snapshots`, {name: read('name').trim()});
    toast([`Took ${name}. `, warning]);
    done();
  });
}
