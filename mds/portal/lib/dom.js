// Builds elements. A string only ever becomes a text node or an attribute's value.

const present = value => value !== null && value !== undefined && value !== false;
const nodes = children => children.flat(Infinity).filter(child => present(child) && child !== '');

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.replace(/^on/, ''), value);
    else if (present(value)) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...nodes(children));
  return element;
}

function make(create, selector, rest) {
  const [tag, ...classes] = selector.split('.');
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  return dress(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

// h('a.quiet', {href}, 'text', child). The attributes may be left out; null and false are skipped.
export const h = (selector, ...rest) => make(tag => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) =>
  make(tag => document.createElementNS('http://www.w3.org/2000/svg', tag), selector, rest);

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

function patchNode(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return old.replaceData(0, old.length, fresh.data);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) old.setAttribute(name, value);
  return patch(old, ...fresh.childNodes);
}

// Like fill, but keeps the nodes that it can, and so the focus, the selection and the scrolling.
// It does not carry listeners over, so the children may have none.
export function patch(element, ...children) {
  const fresh = nodes(children).map(child => (child instanceof Node ? child : new Text(child)));
  const old = [...element.childNodes];
  fresh.forEach((node, index) => {
    if (!old[index]) element.append(node);
    else if (!old[index].isEqualNode(node)) patchNode(old[index], node);
  });
  old.slice(fresh.length).forEach(node => node.remove());
}

let lastId = 0;
export const uniqueId = () => `id-${++lastId}`;

export function save(name, blob) {
  const href = URL.createObjectURL(blob);
  h('a', {href, download: name}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
