// Forms that show what is wrong where it is wrong: a typing error under its field, and the API's
// refusal above the buttons.
import {fill, h, uniqueId} from './dom.js';
import {button, notice} from './widgets.js';

const optionsOf = choices =>
  choices
    .map(choice => [choice].flat())
    .map(([value, label = value]) => h('option', {value}, label));

// `choices` makes it a menu; each is a value or [value, label]. The rest are attributes.
export function field(name, label, {hint, choices, value, ...attributes} = {}) {
  const id = uniqueId();
  const common = {id, name, 'aria-describedby': `${id}-fault ${id}-hint`, ...attributes};
  const control = choices
    ? h('select', common, optionsOf(choices))
    : h('input', {autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false', ...common});
  if (value) control.value = value;
  return h(
    'div.field',
    h('label', {for: id}, label),
    control,
    h('div.fault', {id: `${id}-fault`}),
    h('div.hint', {id: `${id}-hint`}, hint),
  );
}

class Fault extends Error {}

function mark(control, message) {
  control.setAttribute('aria-invalid', String(Boolean(message)));
  control.closest('.field').querySelector('.fault').textContent = message;
}

// `submit` gets read(name, parse), which gives a field's text, through `parse` if that is given.
// A RangeError from `parse` is shown at the field, and any other failure beside the buttons.
export function form(action, content, submit, ...otherButtons) {
  const refusal = h('div.refusal');
  const go = h('button.primary', {type: 'submit'}, action);
  const element = h('form', {onsubmit}, content, refusal, h('div.buttons', otherButtons, go));

  function read(name, parse = text => text) {
    const control = element.elements[name];
    try {
      return parse(control.value);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      mark(control, error.message);
      control.closest('details')?.setAttribute('open', '');
      control.focus();
      throw new Fault();
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = 'true'; // unlike `disabled`, this keeps the focus
    fill(refusal);
    element.querySelectorAll('[aria-invalid=true]').forEach(control => mark(control, ''));
    try {
      await submit(read);
    } catch (error) {
      if (error instanceof Fault) return;
      if (error.status === undefined) reportError(error);
      fill(refusal, notice('bad', error.message));
      go.scrollIntoView({block: 'nearest'});
    } finally {
      go.ariaDisabled = null;
    }
  }
  return element;
}

// A form over the page. It closes once `submit` has succeeded.
export function dialog(title, action, content, submit) {
  const id = uniqueId();
  const element = h(
    'dialog',
    {'aria-labelledby': id, onclose: () => element.remove()},
    h('h2', {id}, title),
    form(
      action,
      content,
      async read => {
        await submit(read);
        element.close();
      },
      button('Cancel', () => element.close()),
    ),
  );
  document.querySelector('main').append(element);
  element.showModal();
}
