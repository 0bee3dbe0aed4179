// The small parts that pages are made of. A tone is good, warn, bad, info or plain.
import {h, svg} from './dom.js';
import {bytes, percent} from './units.js';

const TONES = {
  good: ['up', 'protected', 'running', 'done', 'connected'],
  warn: [
    'degraded',
    'maintenance',
    'draining',
    'leaving',
    'cloning',
    'deleting',
    'throttled',
    'silent',
  ],
  bad: ['down', 'lost', 'failed', 'unavailable', 'stopped', 'refused'],
};

export const toneOf = state =>
  Object.keys(TONES).find(tone => TONES[tone].includes(state)) ?? 'plain';
export const badge = state => h(`span.badge.${toneOf(state)}`, state);
export const muted = (...text) => h('span.muted', text);
export const link = (href, ...text) => h('a', {href}, text);
export const button = (label, onclick, kind = 'plain') =>
  h(`button.${kind}`, {type: 'button', onclick}, label);

export const notice = (tone, ...text) =>
  h(`p.notice.${tone}`, {role: tone === 'bad' ? 'alert' : 'status'}, text);

export const empty = (title, advice) =>
  h('div.empty', h('strong', title), advice && h('p', advice));

export const heading = (title, about, ...tools) =>
  h(
    'header.heading',
    h('div', h('h1', {tabindex: -1}, title), about && h('p.muted', about)),
    h('div.tools', tools),
  );

export const section = (title, ...tools) =>
  h('header.section', h('h2', title), h('div.tools', tools));

export const card = (title, aside, ...content) =>
  h('section.card', h('header', h('h2', title), aside && h('div.tools', aside)), content);

export const stat = (label, value, ...below) =>
  h('div.stat', h('div.label', label), h('div.value', value), h('div.below', below));

export const facts = pairs =>
  h(
    'dl.facts',
    pairs.filter(Boolean).map(([name, value]) => h('div', h('dt', name), h('dd', value))),
  );

export function bar(label, part, all, tone = 'info') {
  const share = all ? Math.min(100, (100 * part) / all) : 0;
  return svg(
    `svg.bar.${tone}`,
    {role: 'meter', 'aria-label': label, 'aria-valuenow': Math.round(share)},
    svg('rect', {width: `${part ? Math.max(share, 1).toFixed(1) : 0}%`, height: '100%'}),
  );
}

export function fullness(label, used, all) {
  const share = used / all;
  return bar(label, used, all, share >= 0.95 ? 'bad' : share >= 0.8 ? 'warn' : 'info');
}

// For a table's cell. `all` is null where there is no limit.
export const space = (used, all) =>
  all
    ? h(
        'div.space',
        h('div', h('span', bytes(used), muted(` of ${bytes(all)}`)), muted(percent(used, all))),
        fullness('Space used', used, all),
      )
    : h('div.space', bytes(used));

export function toast(text) {
  const element = h('div.toast', text);
  document.getElementById('toasts')?.append(element);
  setTimeout(() => element.remove(), 8000);
}
