// A new user's three steps: the invitation, a password and an authenticator, and recovery codes.
import {post} from '../lib/api.js';
import {h, save} from '../lib/dom.js';
import {field, form} from '../lib/form.js';
import {qrCode} from '../lib/qr.js';
import {button} from '../lib/widgets.js';
import {gate} from './shell.js';

const step = (number, ...text) => h('p.muted', `Step ${number} of 3. `, text);
const back = done =>
  h(
    'p.aside',
    button('Back to signing in', () => done(), 'link'),
  );

function showRecoveryCodes(user, codes, done) {
  const download = () => save('bulkhead-recovery-codes.txt', new Blob([`${codes.join('\n')}\n`]));
  const text = 'Your account is ready. A code works only once, so wait for the next one.';
  gate(
    'Keep these recovery codes',
    step(3, 'Each works once, if you lose your authenticator. They are not shown again.'),
    h('pre.secret', codes.join('\n')),
    form(
      'I have kept them',
      [],
      () => done({tone: 'good', text}, user),
      button('Download', download),
    ),
  );
}

function askForFactors(invited, totp, done) {
  async function submit(read) {
    const password = read('password');
    read('again', text => {
      if (text !== password) throw new RangeError('The two passwords differ: type them again.');
    });
    const reply = await post('/v1/enrol', {
      ...invited,
      password,
      code: read('code').replace(/\s/g, ''),
    });
    showRecoveryCodes(invited.user, reply.recovery_codes, done);
  }
  const secret = {type: 'password', required: true, autocomplete: 'new-password'};
  gate(
    'Secure your account',
    step(2, 'Scan this with your authenticator, or type in the key below it.'),
    qrCode(totp.totp_uri, 'The key as a QR code'),
    h('pre.secret', totp.totp_secret.match(/.{1,4}/g).join(' ')),
    form(
      'Finish',
      [
        h('input', {hidden: true, autocomplete: 'username', value: invited.user}),
        field('password', 'New password', {...secret, hint: 'At least 12 characters.'}),
        field('again', 'The password again', secret),
        field('code', 'Code from the authenticator', {
          required: true,
          inputmode: 'numeric',
          autocomplete: 'one-time-code',
        }),
      ],
      submit,
    ),
    back(done),
  );
}

// `done` takes a message for the sign-in page and the user's name, or nothing if the user gave up.
export function enrolPage(done) {
  async function submit(read) {
    const invited = {user: read('user').trim(), invitation: read('invitation').trim()};
    askForFactors(invited, await post('/v1/enrol/start', invited), done);
  }
  gate(
    'Use an invitation',
    step(1, 'Your admin has given you a name and an invitation.'),
    form(
      'Continue',
      [
        field('user', 'User', {required: true, placeholder: 'name, or name@tenant'}),
        field('invitation', 'Invitation', {required: true}),
      ],
      submit,
    ),
    back(done),
  );
}
