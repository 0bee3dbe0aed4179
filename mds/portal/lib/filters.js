// Controls whose values live in the address.
import {getAll} from './api.js';
import {h} from './dom.js';
import {field} from './form.js';
import {adjust} from './place.js';
import {session} from './session.js';

export const filters = (...controls) => h('div.filters', {role: 'search'}, controls);

// The address may hold anything: this gives one of the choices, by default the first.
export const chosen = (value, choices) =>
  (choices.find(([each]) => each === value) ?? choices[0])[0];

export const menu = (name, label, choices, value) =>
  field(name, label, {choices, value, onchange: event => adjust({[name]: event.target.value})});

// It takes effect on Enter or on leaving it, since a date changes with each digit that is typed.
export function entry(name, label, value, attributes) {
  const {hash} = location; // the field also loses the focus when its page is replaced
  const apply = ({target}) =>
    location.hash === hash && target.value !== (value ?? '') && adjust({[name]: target.value});
  const control = field(name, label, {value, ...attributes});
  let typing = false;
  control.addEventListener('keydown', event => {
    typing = true;
    if (event.key === 'Enter') apply(event);
  });
  control.addEventListener('pointerdown', () => (typing = false));
  control.addEventListener('change', event => typing || apply(event));
  control.addEventListener('focusout', apply);
  return control;
}

export const switcher = (name, label, choices, value) =>
  h(
    'div.switcher',
    {role: 'group', 'aria-label': label},
    choices.map(([each, text]) =>
      h(
        'button',
        {
          type: 'button',
          name: `${name}-${each}`,
          'aria-pressed': String(each === value),
          onclick: () => adjust({[name]: each}),
        },
        text,
      ),
    ),
  );

// Whose things a page shows; empty for everyone's.
export const tenantOf = params => session.who.tenant || params.tenant || '';

// Nothing for a user who has only one tenant.
export function tenantMenu(params, signal) {
  if (session.who.tenant) return null;
  const control = menu(
    'tenant',
    'Tenant',
    [['', 'All tenants'], params.tenant].filter(Boolean),
    params.tenant,
  );
  // The page's own call reports any failure.
  getAll('/v1/tenants', 'tenants', {}, signal).then(
    ({tenants}) =>
      control
        .querySelector('select')
        .append(
          ...tenants.filter(({name}) => name !== params.tenant).map(({name}) => h('option', name)),
        ),
    () => {},
  );
  return control;
}
