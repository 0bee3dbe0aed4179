// Calls to the REST API.
import {endSession, session} from './session.js';

// An MDS may give one address as few as eight connections, which the CLI and other tabs share.
const MOST_AT_ONCE = 3;
const READ_TIMEOUT_MS = 40_000;
const MOST_PAGES = 100;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if nothing answered
  }
}

let running = 0;
const waiting = [];

async function inTurn(work) {
  if (running < MOST_AT_ONCE) running++;
  else await new Promise(resolve => waiting.push(resolve));
  try {
    return await work();
  } finally {
    if (waiting.length) waiting.shift()();
    else running--;
  }
}

const MAYBE = ' The change may have been made anyway: check before you repeat it.';

export const sentence = text =>
  text.replace(/^[a-z](?=[a-z]* )/, first => first.toUpperCase()).replace(/([^.])$/, '$1.');

async function refusalOf(response) {
  const error = await response.json().then(
    reply => reply.error,
    () => null,
  );
  const pause = response.headers.get('Retry-After');
  return new Refusal(
    response.status,
    sentence(error?.message ?? `the MDS answered ${response.status}`) +
      (error?.maybe_applied ? MAYBE : '') +
      (pause ? ` (Wait ${pause} s.)` : ''),
  );
}

function withQuery(path, query) {
  const pairs = Object.entries(query)
    .filter(([, value]) => (value ?? '') !== '')
    .map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  return pairs.length ? `${path}?${pairs.join('&')}` : path;
}

// Resolves to the reply's JSON, or to its text if `raw`. Rejects with a Refusal.
export const call = (method, path, {query = {}, body, signal, raw} = {}) =>
  inTurn(async () => {
    const {token} = session;
    const headers = token ? {Authorization: `Bearer ${token}`} : {};
    if (body) headers['Content-Type'] = 'application/json';
    // The browser itself repeats a request whose connection was closed under it.
    if (token && method !== 'GET') headers['Idempotency-Key'] = crypto.randomUUID();
    const limits = [signal, method === 'GET' && AbortSignal.timeout(READ_TIMEOUT_MS)].filter(
      Boolean,
    );
    let response;
    try {
      response = await fetch(withQuery(path, query), {
        method,
        headers,
        body: body && JSON.stringify(body),
        signal: AbortSignal.any(limits),
      });
      if (response.ok) return await (raw ? response.text() : response.json());
    } catch {
      throw new Refusal(
        0,
        `The MDS at ${location.host} does not answer. Check the network, or open ` +
          `another MDS's address.${token && method !== 'GET' ? MAYBE : ''}`,
      );
    }
    if (response.status === 401 && token && token === session.token) {
      endSession({
        tone: 'warn',
        text: 'Your session has expired or was revoked. Sign in again to carry on.',
      });
    }
    throw await refusalOf(response);
  });

export const get = (path, query, signal) => call('GET', path, {query, signal});
export const post = (path, body) => call('POST', path, {body});

// The first page's reply, with the items of every page under `key`.
export async function getAll(path, key, query, signal) {
  const whole = await get(path, {...query, limit: 1000}, signal);
  for (let pages = 1; whole.next; pages++) {
    if (pages === MOST_PAGES) {
      throw new Refusal(
        0,
        `There are too many ${key} to show here. Ask for fewer, or use the CLI.`,
      );
    }
    const page = await get(path, {...query, limit: 1000, after: whole.next}, signal);
    whole[key].push(...page[key]);
    whole.next = page.next;
  }
  return whole;
}

export const tenantPath = tenant => `/v1/tenants/${encodeURIComponent(tenant)}`;
export const volumePath = (tenant, volume) =>
  `${tenantPath(tenant)}/volumes/${encodeURIComponent(volume)}`;
