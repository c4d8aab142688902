// Every address is a hash: #/, #/layer/SLUG and #/layer/SLUG/UNIT. All text goes in as text nodes.
"use strict";

const atlas = {
  waiting: new Map(),
  cache: new Map(),
  loaded(name, data) {
    this.waiting.get(name)(data);
  },
  load(name) {
    if (!this.cache.has(name)) {
      this.cache.set(name, new Promise((resolve, reject) => {
        this.waiting.set(name, resolve);
        document.head.append(el("script", { src: `pages/${name}.js`, onerror: reject }));
      }));
    }
    return this.cache.get(name);
  },
};
let model;

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const number = (value) => Number(value.toPrecision(3)).toString();
const count = (value) => value.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const sides = (shape) => (Array.isArray(shape) ? shape.join(" × ") : shape);
const title = (layer) => (layer.is_classes ? "Classes" : layer.name);
const address = (layer, unit) => `#/layer/${layer.slug}${unit === undefined ? "" : `/${unit}`}`;
const nameOf = (layer, unit) => (layer.is_classes ? model.classes[unit].split(",")[0] : `${unit}`);
const unitsOf = (layer) => (layer.drawn === undefined ? {} : atlas.load(`layer-${layer.slug}`));
const isWide = (drawing) => drawing?.size[0] > 2 * drawing?.size[1];

function classLayer() {
  const undrawn = { slug: "-", name: "classes", is_classes: true, shape: [model.classes.length] };
  return model.layers.find((layer) => layer.is_classes) ?? undrawn;
}

function picture(layer, drawing, alt, small) {
  if (!drawing) return el("div", { className: "blank" }, "not drawn");
  const [width, height] = drawing.size;
  const file = (small && drawing.thumbnail) || drawing.file;
  const isCoarse = Math.max(width, height) < 100 || (small && file.endsWith("-neuron.png"));
  const [className, src] = [isCoarse ? "coarse" : "", `units/${layer.slug}/${file}`];
  return el("img", { loading: "lazy", decoding: "async", width, height, className, alt, src });
}

function flagsOf(record) {
  return [
    record?.filter?.status === "dead" && "dead",
    record?.twins && "duplicate",
    record?.real?.counts.length === 1 && record.real.examples[0].score === 0 && "silent on data",
  ].filter(Boolean);
}

const flags = (record) => flagsOf(record).map((flag) => el("span", { className: "flag" }, flag));

function card(layer, unit, record, note) {
  const name = nameOf(layer, unit);
  return el("a", { className: "card", href: address(layer, unit), title: name },
    picture(layer, record?.filter, "", true), el("b", {}, name), note && el("small", {}, note), flags(record));
}

function cards(items, drawing, more = "") {
  return el("div", { className: `cards ${more} ${isWide(drawing) ? "wide" : ""}` }, items);
}

function facts(layer) {
  const total = layer.shape[0];
  const drawn = layer.drawn ?? 0;
  const field = layer.receptive_field;
  return [
    layer.is_classes ? `${count(total)} classes` : `${layer.kind}, ${sides(layer.shape)}`,
    !layer.is_classes && (field === "global" ? "sees the whole input" : `receptive field ${sides(field)}`),
    drawn < total && `${count(drawn)} of ${count(total)} drawn`,
    drawn > 0 && `${count(layer.dead)} dead, ${count(layer.twins)} duplicate`,
  ].filter(Boolean);
}

function modelPage() {
  const { settings } = model;
  const stages = model.layers.map((layer) => el("section", { className: "stage" },
    el("div", {}, el("h2", {}, el("a", { href: address(layer) }, title(layer))), facts(layer).map((fact) => el("p", {}, fact))),
    cards(layer.samples.map(([unit, filter]) => card(layer, unit, { filter })), layer.samples[0]?.[1])));
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const table = el("table", {}, row("th", ["Layer", "Kind", "Shape", "Receptive field", "Parameters"]),
    model.table.map((each) => row("td", [each.name, each.kind, sides(each.shape), sides(each.receptive_field), count(each.parameters)])));
  const data = settings.data ? `, with ${count(settings.data.examples)} real examples` : "";
  return [model.name, el("p", {}, `What excites each unit. Input ${sides(settings.shape)}${data}.`), stages,
    el("details", {}, el("summary", {}, `All ${model.table.length} layers`), el("div", { className: "scroll" }, table))];
}

async function layerPage(layer, query) {
  const units = await unitsOf(layer);
  const score = (record) => record?.filter?.score ?? -Infinity;
  const real = (record) => record?.real?.examples[0].score ?? -Infinity;
  const entries = Array.from({ length: layer.shape[0] }, (_, unit) => {
    const record = units[unit];
    const pushed = (record?.pushes ?? []).slice(0, 3).map(([index]) => model.classes[index]);
    const words = [layer.is_classes ? model.classes[unit] : pushed, flagsOf(record)].flat().join("\n");
    const note = record?.filter && `score ${number(record.filter.score)}`;
    return { unit, record, words: words.toLowerCase(), node: card(layer, unit, record, note) };
  });
  const orders = {
    ...(layer.is_classes && { name: (a, b) => nameOf(layer, a.unit).localeCompare(nameOf(layer, b.unit), "en", { numeric: true }) }),
    number: (a, b) => a.unit - b.unit,
    "highest score": (a, b) => score(b.record) - score(a.record),
    "lowest score": (a, b) => !a.record?.filter - !b.record?.filter || score(a.record) - score(b.record),
    ...(model.settings.data && { "best real example": (a, b) => real(b.record) - real(a.record) }),
    "flagged first": (a, b) => flagsOf(b.record).length - flagsOf(a.record).length,
  };
  const placeholder = layer.is_classes ? "A name or a number" : "A number, a class, dead, duplicate";
  const search = el("input", { type: "search", id: "search", placeholder, value: query.get("q") ?? "" });
  const sort = el("select", { id: "sort" }, Object.keys(orders).map((name) => el("option", { selected: name === query.get("sort") }, name)));
  const shown = el("output");
  const grid = cards([], layer.samples?.[0]?.[1]);
  grid.addEventListener("keydown", moveInGrid);
  function show() {
    const text = search.value.trim().toLowerCase();
    const kept = entries.filter((each) => `${each.unit}` === text || each.words.includes(text));
    grid.replaceChildren(...kept.sort(orders[sort.value]).map((each) => each.node));
    shown.value = `${count(kept.length)} shown`;
  }
  search.oninput = sort.onchange = () => {
    history.replaceState(null, "", `${address(layer)}?${new URLSearchParams({ q: search.value, sort: sort.value })}`);
    show();
  };
  show();
  return [title(layer), el("p", {}, facts(layer).join(" · ")),
    el("div", { className: "tools" }, el("label", {}, "Search", search), el("label", {}, "Sort by", sort), shown), grid];
}

function moveInGrid(event) {
  const all = [...event.currentTarget.children];
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const next = !event.altKey && !event.metaKey && all[all.indexOf(event.target) + step];
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

function portrait(layer, drawing, heading, about) {
  const file = (name) => el("a", { href: `units/${layer.slug}/${name}`, download: name }, name.split(".").pop().toUpperCase());
  const scores = drawing?.status === "dead" ? "Dead: nothing moved its score."
    : drawing && `Score ${number(drawing.score)}, from ${number(drawing.score_before)} at the start.`;
  return el("figure", {}, picture(layer, drawing, about), el("figcaption", {},
    el("b", {}, heading), " ", drawing?.data && file(drawing.data), el("small", {}, about), el("small", {}, scores)));
}

function histogram({ counts, range }) {
  const svg = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    return node;
  };
  const top = Math.log1p(Math.max(...counts));
  const label = `Scores from ${number(range[0])} to ${number(range[1])}`;
  const chart = svg("svg", { class: "histogram", viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  chart.append(...counts.map((each, x) => svg("rect", { x, width: 0.86, y: 1 - Math.log1p(each) / top, height: 1 })));
  return el("figure", { className: "panel" }, el("b", {}, "Scores on real examples"),
    el("small", {}, `${count(counts.reduce((a, b) => a + b))} examples, counted on a log scale`), chart,
    el("small", { className: "ends" }, range.map((end) => el("span", {}, number(end)))));
}

function command(layer, unit, kind) {
  const { quality, steps, seed } = model.settings;
  if (!model.arguments) {
    const what = layer.is_classes ? `Class(${unit})` : `${kind}(${JSON.stringify(layer.name)}, ${unit})`;
    return `viz.maximize(model, viz.${what}, ${steps ? `steps=${steps}` : `quality="${quality}"`}, seed=${seed})`;
  }
  const quoted = (word) => (/^[\w.,:@/=+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const what = layer.is_classes ? ["--class", unit] : ["--layer", layer.name, `--${kind.toLowerCase()}`, unit];
  const words = [...model.arguments, ...what, ...(steps ? ["--steps", steps] : ["--quality", quality]), "--seed", seed];
  return `cnnviz maximize ${words.map(String).map(quoted).join(" ")}`;
}

async function linked(heading, about, layer, links, note) {
  if (!links?.length) return [];
  const units = await unitsOf(layer);
  const items = links.map(([unit, value]) => (layer.slug ? card(layer, unit, units[unit], note(value))
    : el("div", { className: "card" }, el("b", {}, `${unit}`), el("small", {}, note(value)))));
  return el("section", {}, el("h2", {}, heading), el("p", {}, about), cards(items, layer.samples?.[0]?.[1], "few"));
}

async function unitPage(layer, unit) {
  const record = (await unitsOf(layer))[unit] ?? {};
  const step = (to, rel, text) => to >= 0 && to < layer.shape[0] && el("a", { href: address(layer, to), rel }, text);
  const previous = model.layers.find((each) => each.name === record.previous) ?? { name: record.previous };
  const examples = record.real?.examples.map((each) => el("figure", { className: "card" },
    picture(layer, each, each.name), el("b", { title: each.name }, each.name), el("small", {}, `score ${number(each.score)}`)));
  const kinds = record.neuron ? ["Filter", "Neuron"] : ["Filter"];
  return [
    layer.is_classes ? `${model.classes[unit]}` : `${layer.name}, unit ${unit}`,
    el("p", { className: "steps" }, step(unit - 1, "prev", "← Previous"), el("a", { href: address(layer) }, `All of ${layer.is_classes ? "the classes" : layer.name}`), step(unit + 1, "next", "Next →")),
    flags(record),
    el("div", { className: "portraits" },
      portrait(layer, record.filter, record.neuron ? "Filter" : layer.is_classes ? `Class ${unit}` : "Unit", record.neuron ? "What excites its whole map most." : "What excites it most."),
      record.neuron && portrait(layer, record.neuron, "Neuron", "What excites one position of it most."),
      record.real && histogram(record.real)),
    examples && el("section", {}, el("h2", {}, "Strongest real examples"), el("p", {}, layer.shape.length > 1 && "Each is cut to where the unit fired most."), cards(examples, record.real.examples[0], "few")),
    await linked("Near-duplicates", "Each one's picture excites the other about as much as its own.", layer, record.twins, (value) => `${percent(value)} alike`),
    await linked(`Fed by ${previous.name}`, "Each unit's share of what excites this one, on its picture.", previous, record.feeds, percent),
    await linked("Pushes these classes", "How far each logit falls, on its picture, when the unit is silenced.", classLayer(), record.pushes, (value) => `+${number(value)}`),
    el("section", {}, el("h2", {}, "Draw it again"), el("pre", { className: "panel" }, kinds.map((kind) => command(layer, unit, kind)).join("\n"))),
  ];
}

async function pageAt(path, query) {
  const [, kind, slug, unit] = path.split("/");
  if (!kind) return [undefined, modelPage()];
  const layer = [...model.layers, classLayer()].find((each) => each.slug === slug);
  if (layer && unit === undefined) return [layer, await layerPage(layer, query)];
  if (layer && /^\d+$/.test(unit) && unit < layer.shape[0]) return [layer, await unitPage(layer, Number(unit))];
  return [undefined, ["Not in this atlas", el("p", {}, el("a", { href: "#/" }, "Back to the model"))]];
}

async function route(event) {
  const hash = location.hash;
  model ??= await atlas.load("model");
  const [path, query] = hash.split("?");
  const [current, [heading, ...content]] = await pageAt(path, new URLSearchParams(query));
  if (hash !== location.hash) return;
  const tabs = [...model.layers.filter((layer) => !layer.is_classes), ...(model.classes.length ? [classLayer()] : [])];
  document.querySelector("nav").replaceChildren(el("a", { href: "#/" }, model.name),
    ...tabs.map((layer) => el("a", { href: address(layer), ariaCurrent: layer.slug === current?.slug ? "page" : null }, title(layer))));
  document.querySelector("main").replaceWith(el("main", {}, el("h1", { tabIndex: -1 }, heading), ...content));
  document.title = heading === model.name ? heading : `${heading} · ${model.name}`;
  if (event) document.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, history.state?.scroll ?? 0);
}

history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""));
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.altKey || event.ctrlKey || event.metaKey) return;
  const target = document.querySelector({ "/": "#search", ArrowLeft: "[rel=prev]", ArrowRight: "[rel=next]" }[event.key] ?? "#none");
  if (!target) return;
  event.preventDefault();
  if (target.href) target.click();
  else target.focus();
});
route();
