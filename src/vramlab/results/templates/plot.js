// Memory over time. Each line shows the change since its first reading, so that they share a scale.

const MiB = 2 ** 20;
const PLOT = { width: 420, height: 170, left: 66, right: 16, top: 10, bottom: 22 };
// A smaller scale would make noise look like a leak.
const LEAST_SPAN_BYTES = 8 * MiB;
const FLAT_SPAN_BYTES = 4 * MiB;

function isFlat(series) {
  return Object.values(series).every((points) => {
    const values = points.map(([, value]) => value);
    return Math.max(...values) - Math.min(...values) <= FLAT_SPAN_BYTES;
  });
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const change = (bytes) => (bytes > 0 ? `+${size(bytes)}` : bytes ? size(bytes) : "0");

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function plot(series) {
  const lines = Object.values(series).map((points) => points.map(([t, v]) => [t, v - points[0][1]]));
  const values = lines.flat().map(([, value]) => value);
  const least = Math.min(...values);
  const most = Math.max(...values, least + LEAST_SPAN_BYTES);
  const step = 2 ** Math.ceil(Math.log2((most - least) / 4));
  // A dip of noise below a line fits in the margin, and does not earn another.
  const [low, high] = [Math.floor(least / step + 0.1) * step, Math.ceil(most / step) * step];
  const lastSecond = Math.max(...lines.flat().map(([time]) => time)) || 1;
  const x = (time) => PLOT.left + (time / lastSecond) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (value) => PLOT.top + ((high - value) / (high - low)) * (PLOT.height - PLOT.top - PLOT.bottom);

  const svg = shape("svg", {
    viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img",
    "aria-label": "Change in memory since the first reading",
  });
  for (let value = low; value <= high; value += step) {
    svg.append(
      shape("line", { x1: x(0), x2: x(lastSecond), y1: y(value), y2: y(value) }),
      shape("text", { x: x(0) - 6, y: y(value) + 4, "text-anchor": "end" }, change(value)),
    );
  }
  ["start", "middle", "end"].forEach((anchor, half) => {
    const time = (half * lastSecond) / 2;
    const where = { x: x(time), y: PLOT.height - 5, "text-anchor": anchor };
    svg.append(shape("text", where, `${Number(time.toPrecision(3))} s`));
  });
  lines.forEach((line, place) => {
    const points = [line[0], ...line].map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
    svg.append(shape("polyline", { class: `line-${place % 3}`, points }));
  });
  return svg;
}

function figure(item) {
  const legend = Object.entries(item.extra.series).map(([name, points], place) => {
    const [first, last] = [points[0][1], points.at(-1)[1]];
    const words = first === last ? `${size(last)} at both ends`
      : `${size(first)} to ${size(last)} (${change(last - first)})`;
    return make("div", { className: `legend line-${place % 3}` }, make("b", {}, name), ` ${words}`);
  });
  const caption = make("figcaption", {},
    outcomeTag(item), " ", make("b", {}, item.target), " ", make("code", {}, item.test.split("::").at(-1)),
    make("small", {}, placeOf(item)));
  return make("figure", {}, caption, plot(item.extra.series), ...legend);
}
