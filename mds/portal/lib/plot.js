// A plot over time, with axes, a legend, and a readout that follows the pointer or the arrow keys.
import {timeTicks, valueTicks} from './axes.js';
import {fill, h, patch, svg} from './dom.js';
import {moment, NONE} from './units.js';

const HEIGHT = 190;
const MARGIN = {top: 10, right: 14, bottom: 24, left: 76};
const TICK_WIDTH = 72;

const key = ({colour, name, area}) =>
  h('span.key', h(`i.colour-${colour}${area ? '.area' : ''}`), name);

// A null value breaks the line. Each run starts with a dot, or one of a single value would not show.
function trace(values, x, y) {
  return values
    .map((value, index) => {
      if (value === null) return '';
      const point = `${x(index).toFixed(1)} ${y(value).toFixed(1)}`;
      return (values[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    })
    .join('');
}

export class Plot {
  #data = null;
  #cursor = null; // a time
  #width = 0;
  #picture = svg('svg', {height: HEIGHT, 'aria-hidden': 'true'});
  #readout = h('div.readout', {'aria-live': 'off'});
  #legend = h('div.legend');

  // The scale reaches at least `least`. With `bars`, the series are stacked in columns.
  constructor({
    title,
    about,
    format,
    binary = false,
    least = 4,
    bars = false,
    idle = 'Nothing in this period',
  }) {
    this.options = {format, binary, least, bars, idle};
    const frame = h(
      'div.frame',
      {
        tabindex: 0,
        role: 'group',
        'aria-label': `Plot of ${title}. The arrow keys read its values.`,
        onpointermove: event => this.#point(event.clientX - frame.getBoundingClientRect().left),
        onpointerleave: () => this.#move(null),
        onblur: () => this.#move(null),
        onkeydown: event => this.#press(event),
      },
      this.#picture,
      this.#readout,
    );
    this.element = h(
      'figure.card.plot',
      h('figcaption', h('h3', title), h('span.muted', about)),
      frame,
      this.#legend,
    );
    new ResizeObserver(([{contentRect}]) => {
      this.#width = contentRect.width;
      this.#draw();
    }).observe(frame);
  }

  // {start, step, series: [{name, colour, values, area}], rules: [{name, value}]}, with times in ms.
  // All the series have one length. One with `area` is filled, and may have no null.
  show(data) {
    const rules = (data.rules ?? [])
      .map((rule, index) => ({...rule, index}))
      .filter(rule => rule.value);
    // A single step would be a speck, so it is drawn from its start to its end.
    const series = data.series.map(each =>
      each.values.length === 1 && !this.options.bars
        ? {...each, values: each.values.concat(each.values)}
        : each,
    );
    this.#data = {...data, series, rules, length: series[0]?.values.length ?? 0};
    patch(
      this.#legend,
      data.series.map(key),
      rules.map(({name, value, index}) =>
        h('span.key', h(`i.rule.rule-${index}`), `${name} ${this.options.format(value)}`),
      ),
    );
    this.#draw();
  }

  get #pitch() {
    return (
      (this.#width - MARGIN.left - MARGIN.right) /
      Math.max(1, this.#data.length - !this.options.bars)
    );
  }

  #x = index => MARGIN.left + (index + this.options.bars / 2) * this.#pitch;

  get #index() {
    const {start, step, length} = this.#data;
    return this.#cursor === null || !length
      ? null
      : Math.max(0, Math.min(length - 1, Math.round((this.#cursor - start) / step)));
  }

  #move(index, spoken = false) {
    this.#cursor = index === null ? null : this.#data.start + index * this.#data.step;
    this.#readout.ariaLive = spoken ? 'polite' : 'off';
    this.#draw();
  }

  #point(left) {
    if (this.#data) this.#move((left - this.#x(0)) / this.#pitch);
  }

  #press(event) {
    if (!this.#data) return;
    const {length} = this.#data;
    const at = this.#index ?? length;
    const to = {ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: length - 1, Escape: null}[
      event.key
    ];
    if (to === undefined) return;
    event.preventDefault();
    this.#move(to, true);
  }

  #marks(y) {
    const {series, length} = this.#data;
    if (!this.options.bars) {
      return series.map(({colour, values, area}) =>
        svg(`path.${area ? 'area' : 'line'}.colour-${colour}`, {
          d: trace(values, this.#x, y) + (area ? `V${y(0)}H${this.#x(0)}z` : ''),
        }),
      );
    }
    const width = Math.min(40, this.#pitch > 4 ? this.#pitch * 0.75 : this.#pitch);
    const tops = Array(length).fill(0);
    return series.map(({colour, values}) =>
      svg(`path.column.colour-${colour}`, {
        d: values
          .map((value, index) =>
            value
              ? `M${this.#x(index) - width / 2} ${y(tops[index])}h${width}V${y((tops[index] += value))}h${-width}z`
              : '',
          )
          .join(''),
      }),
    );
  }

  #draw() {
    if (!this.#data || !this.#width) return;
    const {start, step, length, series, rules} = this.#data;
    const {format, binary, least, bars, idle} = this.options;
    const peak = Math.max(
      0,
      ...Array.from({length}, (_, index) =>
        series.reduce(
          (top, {values}) => (bars ? top + values[index] : Math.max(top, values[index])),
          0,
        ),
      ),
    );
    // A limit far above the traffic would flatten it.
    const near = rules.filter(({value}) => !peak || value <= 5 * peak);
    const ticks = valueTicks(Math.max(peak, least, ...near.map(({value}) => value * 1.1)), binary);
    const [left, right, floor] = [MARGIN.left, this.#width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const y = value => floor - ((floor - MARGIN.top) * value) / ticks.at(-1);
    const level = (kind, value) =>
      svg(`line.${kind}`, {x1: left, x2: right, y1: y(value), y2: y(value)});
    const index = this.#index;
    fill(
      this.#picture,
      ticks.map(value => [
        level(value ? 'grid' : 'axis', value),
        svg('text.value', {x: left - 8, y: y(value) + 4}, value ? format(value) : '0'),
      ]),
      length > 0 &&
        timeTicks(start, start + (length - 1) * step, Math.max(2, (right - left) / TICK_WIDTH))
          .map(([time, label]) => [this.#x((time - start) / step), label])
          .map(([x, label]) => [
            svg('line.axis', {x1: x, x2: x, y1: floor, y2: floor + 4}),
            svg('text.time', {x, y: HEIGHT - 5}, label),
          ]),
      peak ? this.#marks(y) : svg('text.idle', {x: (left + right) / 2, y: floor / 2 - 8}, idle),
      near.map(rule => level(`rule.rule-${rule.index}`, rule.value)),
      index !== null &&
        svg('line.cursor', {x1: this.#x(index), x2: this.#x(index), y1: MARGIN.top, y2: floor}),
    );
    this.#read(index);
  }

  #read(index) {
    const {start, step, series} = this.#data;
    this.#readout.hidden = index === null;
    if (index === null) return;
    patch(
      this.#readout,
      h('div.muted', `${moment(start + index * step)} UTC`),
      series.map(each =>
        h(
          'div',
          key(each),
          h('b', each.values[index] === null ? NONE : this.options.format(each.values[index])),
        ),
      ),
    );
    const x = this.#x(index);
    const wide = this.#readout.offsetWidth;
    this.#readout.style.left = `${Math.max(0, x + wide + 12 > this.#width ? x - wide - 12 : x + 12)}px`;
  }
}

// Gives each of up to eight names a colour, which it keeps for as long as it is among them.
export function palette() {
  let given = new Map();
  return names => {
    given = new Map([...given].filter(([name]) => names.includes(name)));
    const free = [0, 1, 2, 3, 4, 5, 6, 7].filter(colour => ![...given.values()].includes(colour));
    names.filter(name => !given.has(name)).forEach(name => given.set(name, free.shift()));
    return given;
  };
}
