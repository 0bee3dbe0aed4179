// Light or dark: as the system has it, unless the user has chosen the other.
import {h} from './dom.js';

const KEY = 'bulkhead-theme';
const root = document.documentElement;
const system = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

root.dataset.theme = localStorage.getItem(KEY) ?? '';

function toggle() {
  const wanted = (root.dataset.theme || system()) === 'dark' ? 'light' : 'dark';
  root.dataset.theme = wanted === system() ? '' : wanted;
  localStorage.setItem(KEY, root.dataset.theme);
}

export const themeButton = () =>
  h(
    'button.plain',
    {type: 'button', onclick: toggle, title: 'Switch between light and dark'},
    'Theme',
  );
