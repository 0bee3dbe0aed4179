// Chooses what to show: the sign-in page, or the page that the address names.
import {get} from './lib/api.js';
import {fill, h} from './lib/dom.js';
import {here, volumeHref} from './lib/place.js';
import {may, onSessionEnd, session} from './lib/session.js';
import {button, empty, heading, notice} from './lib/widgets.js';
import {activityPage} from './pages/activity.js';
import {auditPage} from './pages/audit.js';
import {overviewPage} from './pages/overview.js';
import {gate, shell} from './pages/shell.js';
import {signInPage} from './pages/sign_in.js';
import {usagePage} from './pages/usage.js';
import {volumePage} from './pages/volume.js';
import {volumesPage} from './pages/volumes.js';

const LONGEST_WAIT_MS = 3_600_000;
const RECHECK_MS = 30_000;

// `build` takes the address's parameters, and a signal that aborts when the page is left.
const PAGES = [
  {name: 'overview', title: 'Overview', right: 'tenants', build: overviewPage},
  {name: 'activity', title: 'Activity', right: 'activity', build: activityPage},
  {name: 'volumes', title: 'Volumes', right: 'tenants', build: volumesPage},
  {name: 'volume', title: 'Volume', under: 'volumes', build: volumePage},
  {name: 'usage', title: 'Usage', right: 'usage', build: usagePage},
  {name: 'audit', title: 'Audit log', right: 'audit', build: auditPage},
];

const allowed = page => !page.right || may(page.right);
let frame = null;
let shown = null;
let leaving = new AbortController();

function showPage() {
  if (!frame) return;
  const {page: name, params} = here();
  const {tenant, volume} = session.who;
  if (!name) return location.replace(volume ? volumeHref(`${tenant}/${volume}`) : '#overview');
  leaving.abort();
  leaving = new AbortController();
  const page = PAGES.find(each => each.name === name && allowed(each));
  const focused = shown === name && document.activeElement.name;
  const top = shown === name ? scrollY : 0;
  // The page is built anew when a filter changes, and must not jump while it loads.
  frame.main.style.minHeight = top ? `${top + innerHeight}px` : '';
  fill(
    frame.main,
    page
      ? page.build(params, leaving.signal)
      : [
          heading('Not available'),
          h('div.card', empty('There is no such page for your role', 'Choose one from the menu.')),
        ],
  );
  frame.mark(page?.under ?? name);
  document.title = `${page?.title ?? 'Not available'} · Bulkhead`;
  (document.getElementsByName(focused)[0] ?? frame.main.querySelector('h1')).focus({
    preventScroll: true,
  });
  scrollTo(0, top);
  shown = name;
}

function showSignIn(message) {
  leaving.abort();
  frame = shown = null;
  signInPage(start, message);
}

// Some pages make no calls while they are read, and must not outstay the login. The realm's clock
// decides, so this asks: a 401 ends the session.
function watchExpiry(who) {
  const left = Date.parse(who.expires) - Date.now();
  const ask = () =>
    session.who === who &&
    get('/v1/whoami')
      .catch(() => {})
      .then(() => watchExpiry(who));
  setTimeout(ask, left > 0 ? Math.min(left + 1000, LONGEST_WAIT_MS) : RECHECK_MS);
}

async function start() {
  if (!session.token) return showSignIn();
  try {
    session.who = await get('/v1/whoami');
  } catch (error) {
    if (session.token)
      gate(
        'Cannot reach the realm',
        notice('bad', error.message),
        button('Try again', start, 'primary'),
      );
    return;
  }
  watchExpiry(session.who);
  frame = shell(PAGES.filter(page => !page.under && allowed(page)));
  showPage();
}

onSessionEnd(showSignIn);
addEventListener('hashchange', showPage);
start();
