// What surrounds a page: the menu once signed in, and a lone card before.
import {post} from '../lib/api.js';
import {fill, h, svg} from '../lib/dom.js';
import {volumeHref} from '../lib/place.js';
import {endSession, session} from '../lib/session.js';
import {themeButton} from '../lib/theme.js';
import {moment} from '../lib/units.js';
import {button} from '../lib/widgets.js';

const ICONS = {
  overview: 'M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z',
  activity: 'M1.5 8.5h3l2-5.5 3 10 2-4.5h3',
  volumes: 'M2.5 4c0-2.6 11-2.6 11 0s-11 2.6-11 0v8c0 2.6 11 2.6 11 0V4M2.5 8c0 2.6 11 2.6 11 0',
  usage: 'M3 13.5v-4M8 13.5v-11M13 13.5v-7',
  audit: 'M3.5 1.5h9v13h-9zM6 5h4M6 8h4M6 11h2',
};

const brand = () =>
  h('div.brand', h('img', {src: '/icon.svg', alt: '', width: 26, height: 26}), 'Bulkhead');

export function gate(title, ...content) {
  document.title = `${title} · Bulkhead`;
  fill(
    document.body,
    h(
      'main.gate',
      brand(),
      h('div.card', h('h1', {tabindex: -1}, title), content),
      h('p.muted', location.host),
    ),
  );
  (
    [...document.querySelectorAll('input')].find(input => !input.value) ??
    document.querySelector('h1')
  ).focus();
}

async function signOut() {
  const {expires} = session.who;
  const outcome = await post('/v1/logout').then(
    () => ({tone: 'info', text: 'You have signed out.'}),
    error => ({
      tone: 'warn',
      text:
        'This tab has forgotten your login, but the realm has not confirmed its ' +
        `end, so it may last until ${moment(expires)} UTC. ${error.message}`,
    }),
  );
  // The next user of this tab starts from their own first page.
  history.replaceState(null, '', '/');
  endSession(outcome);
}

export function shell(pages) {
  const {name, role, tenant, volume} = session.who;
  const entries = volume
    ? [{name: 'volumes', title: 'Volume', to: volumeHref(`${tenant}/${volume}`)}]
    : pages;
  const links = entries.map(page =>
    h(
      'a',
      {href: page.to ?? `#${page.name}`},
      svg('svg', {viewBox: '0 0 16 16', 'aria-hidden': 'true'}, svg('path', {d: ICONS[page.name]})),
      page.title,
    ),
  );
  const main = h('main.stack');
  fill(
    document.body,
    h(
      'div.shell',
      button('Skip to the page', () => main.querySelector('h1').focus(), 'skip'),
      h(
        'aside',
        brand(),
        h('nav', {'aria-label': 'Pages'}, links),
        h(
          'div.account',
          h(
            'div.who',
            h('strong', name.replace(/^user:/, '')),
            h('span.muted', role.replace('-', ' '), tenant && ` of ${tenant}`),
          ),
          h('div.tools', themeButton(), button('Sign out', signOut)),
        ),
      ),
      main,
      h('div', {id: 'toasts', role: 'status'}),
    ),
  );
  const mark = current =>
    links.forEach(
      (link, index) => (link.ariaCurrent = entries[index].name === current ? 'page' : null),
    );
  return {main, mark};
}
