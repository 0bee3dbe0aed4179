// A part of a page that is loaded from the API: it shows that it is loading, then its content or
// why it has none. A failed refresh keeps what was there, and says that it is old.
import {fill, h, patch} from './dom.js';
import {moment} from './units.js';
import {notice} from './widgets.js';

const RETRY_MS = 5000;

// `load` resolves to content without listeners, or to nothing if it has updated `fixed` itself.
// It runs every `everyMs`, if that is given, while the tab is in view and until `signal` aborts.
export function region(signal, load, {everyMs, fixed} = {}) {
  const trouble = h('div');
  const content = h('div.stack', h('div.loading', {role: 'status'}, 'Loading…'));
  const element = h('div.region', {'aria-busy': 'true'}, trouble, content);
  let timer;
  let latest = 0;
  let loadedAt;

  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    const outcome = await load().then(
      value => ({value}),
      error => ({error}),
    );
    if (signal.aborted || turn !== latest) return;
    element.removeAttribute('aria-busy');
    const again = outcome.error ? showFailure(outcome.error) : show(outcome.value);
    if (again) timer = setTimeout(() => document.hidden || refresh(), again);
  }

  function show(value) {
    if (!fixed) patch(content, value);
    else if (!loadedAt) fill(content, fixed);
    fill(trouble);
    content.classList.remove('stale');
    loadedAt = Date.now();
    return everyMs;
  }

  function showFailure(error) {
    if (error.status === undefined) reportError(error);
    const passing = error.status === 0 || error.status >= 500;
    // Asking again after a 403 would only fill the audit log.
    const again = passing && (everyMs || error.status) ? Math.max(RETRY_MS, everyMs ?? 0) : 0;
    patch(
      trouble,
      notice(
        'bad',
        error.message,
        loadedAt && ` This is as of ${moment(loadedAt)} UTC.`,
        again > 0 && ' Trying again…',
      ),
    );
    if (loadedAt) content.classList.add('stale');
    else fill(content);
    return again;
  }

  signal.addEventListener('abort', () => clearTimeout(timer));
  if (everyMs)
    document.addEventListener('visibilitychange', () => document.hidden || refresh(), {signal});
  refresh();
  return {element, refresh};
}
