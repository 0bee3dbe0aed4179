// Where the user is: #PAGE?NAME=VALUE. So every view can be linked to, and Back works.

export function here() {
  const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
  return {page, params: Object.fromEntries(new URLSearchParams(query))};
}

export function href(page, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#${page}${query && '?'}${query}`;
}

export function volumeHref(name) {
  const [tenant, volume] = name.split('/');
  return href('volume', {tenant, volume});
}

// Changes some parameters of this page.
export function adjust(changes) {
  const {page, params} = here();
  location.hash = href(page, {...params, ...changes});
}
