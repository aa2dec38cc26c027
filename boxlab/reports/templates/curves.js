// Each design on the EIG curve that its regret search left in the record.

const PANEL = { width: 220, height: 160, left: 36, right: 208, top: 24, bottom: 126 };
const MOST_PANELS = 20;

function scale(values, from, to) {
  let low = Infinity, high = -Infinity;
  for (const value of values.filter(isNumber)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (!(high > low)) [low, high] = isNumber(low) ? [low, low + Math.max(1, Math.abs(low))] : [0, 1];
  const place = (value) => +(from + ((value - low) / (high - low)) * (to - from)).toFixed(1);
  const rough = (high - low) / 4, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= rough);
  const first = Math.ceil(low / step - 0.02);
  place.ticks = [0, 1, 2, 3, 4].map((k) => (first + k) * step).filter((tick) => tick <= high + step / 50);
  return place;
}

function frame(box, x, y, title, across, marks) {
  const label = (at, words) => svg("text", at, words);
  return svg("svg", { viewBox: `0 0 ${box.width} ${box.height}`, role: "img", "aria-label": title },
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${box.left} ${y(tick)}H${box.right}` }),
      label({ x: box.left - 5, y: y(tick) + 3.5, "text-anchor": "end" }, number(tick, 3)),
    ]),
    x.ticks.map((tick) => label({ x: x(tick), y: box.bottom + 15, "text-anchor": "middle" }, number(tick, 3))),
    label({ x: (box.left + box.right) / 2, y: box.height - 4, "text-anchor": "middle" }, across),
    label({ x: 2, y: 11, class: "title" }, title),
    marks);
}

function dot(kind, x, y, hint) {
  const radius = { best: 5.5, chosen: 3.6, earlier: 2, option: 1.7 }[kind];
  return isNumber(x) && isNumber(y) && svg("circle", { class: kind, cx: x, cy: y, r: radius }, hint && svg("title", {}, hint));
}

/** A design's numbers, in the order of the axes. */
function along(design, names) {
  const parts = Array.isArray(design) ? design : isObject(design) ? names.map((name) => design[name]) : [design];
  return names.map((_, place) => (isNumber(parts[place]) ? parts[place] : NaN));
}

function marked(step, spot) {
  const mark = (kind, design, eig) => dot(kind, ...spot(design, eig), `${kind}: ${text(design)}, ${number(eig, 3)} nats`);
  return [mark("best", step.best_design, step.best_eig), step.event !== "lost" && mark("chosen", step.design, step.eig)];
}

const heading = (step) => `${text(step.step)}. ${step.event === "lost" ? "lost" : `EIG ${nats(step.eig)}`}, regret ${nats(step.regret)}`;
const nats = (value) => (isNumber(value) ? value.toFixed(value >= 0.1 || value < 0.0005 ? 2 : 3) : text(value));
const path = (points) => `M${points.map((point) => point.join(" ")).join("L")}`;

function line(step, earlier) {
  const [[name, values]] = Object.entries(step.curve.axes), gains = step.curve.eig;
  const at = (design) => along(design, [name])[0];
  const x = scale([...values, at(step.design)], PANEL.left, PANEL.right);
  const y = scale([0, ...gains, step.eig, step.best_eig], PANEL.bottom, PANEL.top);
  const points = values.map((value, place) => [x(value), y(gains[place])]);
  const shape = values.every(Number.isInteger)
    ? points.map((point) => dot("option", ...point))
    : area(points, y(0));
  const rug = earlier.map((one) => x(at(one.design))).filter((place) => place >= PANEL.left && place <= PANEL.right);
  return frame(PANEL, x, y, heading(step), name, [
    shape,
    rug.map((place) => svg("path", { class: "rug", d: `M${place} ${PANEL.bottom}v-6` })),
    marked(step, (design, eig) => [x(at(design)), y(eig)]),
  ]);
}

function area(points, floor) {
  const closed = [[points[0][0], floor], ...points, [points.at(-1)[0], floor]];
  return [svg("path", { class: "area", d: path(closed) }), svg("path", { class: "curve", d: path(points) })];
}

function map(step, earlier) {
  const names = Object.keys(step.curve.axes), axes = Object.values(step.curve.axes), gains = step.curve.eig;
  const edges = axes.map((axis) => {
    const middles = axis.slice(1).map((value, place) => (value + axis[place]) / 2);
    const [first, last] = [axis[0], axis.at(-1)];
    return axis.length > 1 ? [2 * first - middles[0], ...middles, 2 * last - middles.at(-1)] : [first - 0.5, first + 0.5];
  });
  const chosen = along(step.design, names);
  const x = scale([...edges[0], chosen[0]], PANEL.left, PANEL.right);
  const y = scale([...edges[1], chosen[1]], PANEL.bottom, PANEL.top);
  const depth = scale([0, ...gains.flat()], 0, 100);
  const cells = gains.map((row, i) => row.map((gain, j) => {
    const [left, right, bottom, top] = [x(edges[0][i]), x(edges[0][i + 1]), y(edges[1][j]), y(edges[1][j + 1])];
    const fill = `hsl(203 62% ${96 - 0.56 * depth(gain)}%)`;
    const cell = { class: "cell", x: left, y: top, width: right - left, height: bottom - top, fill };
    return isNumber(gain) && svg("rect", cell, svg("title", {}, `${number(gain, 3)} nats`));
  }));
  const spot = (design) => along(design, names).map((value, place) => [x, y][place](value));
  return frame(PANEL, x, y, heading(step), `${names[0]} →, ${names[1]} ↑`, [
    cells,
    earlier.map((one) => dot("earlier", ...spot(one.design))),
    marked(step, spot),
  ]);
}

function ranked(step) {
  const gains = step.curve.eig, last = gains.length - 1;
  const x = scale([0, 100], PANEL.left, PANEL.right);
  const y = scale([0, ...gains, step.eig, step.best_eig], PANEL.bottom, PANEL.top);
  const rank = (eig) => {
    const above = gains.findIndex((gain) => gain >= eig);
    if (above <= 0) return above ? last : 0;
    return above - (gains[above] - eig) / (gains[above] - gains[above - 1]);
  };
  const points = gains.map((gain, place) => [x((100 * place) / last), y(gain)]);
  return frame(PANEL, x, y, heading(step), "designs by rank (%)", [
    area(points, y(0)),
    marked(step, (_, eig) => [x((100 * rank(eig)) / last), y(eig)]),
  ]);
}

/** For a record without curves, and for a long episode. */
function bySteps(steps) {
  const box = { ...PANEL, width: 660, right: 648 };
  const x = scale(steps.map((step) => step.step), box.left + 8, box.right);
  const y = scale([0, ...steps.flatMap((step) => [step.eig, best(step)])], box.bottom, box.top);
  x.ticks = x.ticks.filter(Number.isInteger);
  const marks = steps.map((step) => [dot("best", x(step.step), y(best(step))), dot("chosen", x(step.step), y(step.eig))]);
  return frame(box, x, y, "EIG (nats)", "experiment", marks);
}

const best = (step) => (isNumber(step.regret) ? step.eig + step.regret : NaN);

const KEYS = [
  "The curve ranks designs from all over the space by their EIG in nats, given the data so far.",
  "EIG in nats across the designs, given the data so far. Ticks mark the earlier designs.",
  "Darker cells hold a higher EIG, given the data so far. Small dots are the earlier designs.",
];

function designs(events) {
  const steps = events.filter((one) => ["experiment", "lost"].includes(one.event) && isNumber(one.eig));
  if (!steps.length) return null;
  const curved = steps.filter((step) => step.curve), shown = curved.slice(0, MOST_PANELS);
  const axes = (step) => Object.keys(step.curve.axes).length;
  const panels = (some) => el("div.curves", some.map((step) => [ranked, line, map][axes(step)](step, steps.slice(0, steps.indexOf(step)))));
  const key = [el("span.key.chosen"), " the chosen design. "];
  if (steps.some((step) => isNumber(step.regret))) key.push(el("span.key.best"), " the best that was found. ");
  return [
    el("h4", shown.length ? "Designs on the EIG curve" : "EIG of each design"),
    el("p.soft", key, shown.length > 0 && `${KEYS[axes(shown[0])]} The search's values are rougher than the two marked ones.`),
    shown.length < steps.length && el("div.steps", bySteps(steps)),
    panels(shown),
    shown.length < curved.length && fold("The later experiments", () => panels(curved.slice(MOST_PANELS, 25 * MOST_PANELS))),
  ];
}
