// The login of this tab. It is in no cookie, so no other site can make the browser send it.

const KEY = 'bulkhead-token';
const listeners = [];

export const session = {
  token: sessionStorage.getItem(KEY),
  who: null, // the reply of /v1/whoami
};

export function beginSession(token) {
  session.token = token;
  sessionStorage.setItem(KEY, token);
}

// `notice` is {tone, text}, for the sign-in page.
export function endSession(notice) {
  if (!session.token) return;
  session.token = session.who = null;
  sessionStorage.removeItem(KEY);
  listeners.forEach(listener => listener(notice));
}

export const onSessionEnd = listener => listeners.push(listener);

// This only decides what to offer. The API decides what is allowed.
const RIGHTS = {
  fleet: ['realm-admin', 'operator', 'auditor'],
  tenants: ['realm-admin', 'operator', 'auditor', 'tenant-admin', 'billing'],
  activity: ['realm-admin', 'operator', 'auditor', 'tenant-admin'],
  change: ['realm-admin', 'tenant-admin'],
  audit: ['realm-admin', 'auditor', 'tenant-admin'],
  clients: ['realm-admin', 'auditor', 'tenant-admin'],
  usage: ['realm-admin', 'operator', 'tenant-admin', 'billing'],
};

export const may = right =>
  RIGHTS[right].includes(session.who.role) && !(right === 'fleet' && session.who.tenant);
