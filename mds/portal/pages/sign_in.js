import {post} from '../lib/api.js';
import {h} from '../lib/dom.js';
import {field, form} from '../lib/form.js';
import {beginSession} from '../lib/session.js';
import {button, notice} from '../lib/widgets.js';
import {enrolPage} from './enrol.js';
import {gate} from './shell.js';

// `message` is {tone, text}, or nothing.
export function signInPage(signedIn, message, user) {
  const fields = [
    field('user', 'User', {
      value: user,
      required: true,
      autocomplete: 'username',
      placeholder: 'name, or name@tenant',
    }),
    field('password', 'Password', {
      type: 'password',
      required: true,
      autocomplete: 'current-password',
    }),
    field('code', 'Code', {
      required: true,
      autocomplete: 'one-time-code',
      hint: 'Six digits from your authenticator, or a recovery code.',
    }),
  ];
  async function submit(read) {
    const {secret} = await post('/v1/login', {
      user: read('user').trim(),
      password: read('password'),
      code: read('code').replace(/\s/g, ''),
    });
    beginSession(secret);
    await signedIn();
  }
  const enrol = () => enrolPage((...outcome) => signInPage(signedIn, ...outcome));
  gate(
    'Sign in',
    message && notice(message.tone, message.text),
    form('Sign in', fields, submit),
    h('p.aside', 'First time here? ', button('Use an invitation', enrol, 'link')),
  );
}
