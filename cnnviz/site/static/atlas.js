// Every address is a hash: #/, #/layer/SLUG and #/layer/SLUG/UNIT. All text goes in as text nodes.
"use strict";

// A build goes on while its site is served, so a script from an earlier visit may be out of date.
const VISIT = Date.now();

const atlas = {
  arrived: new Map(),
  cache: new Map(),
  loaded(name, data) {
    this.arrived.set(name, data);
  },
  load(name) {
    if (!this.cache.has(name)) {
      this.cache.set(name, new Promise((resolve, reject) => {
        // A host may answer with a page of its own, which loads and delivers nothing.
        const settle = () => {
          if (this.arrived.has(name)) return resolve(this.arrived.get(name));
          this.cache.delete(name);
          reject(new Error(`pages/${name}.js did not load.`));
        };
        document.head.append(el("script", { src: `pages/${name}.js?${VISIT}`, onload: settle, onerror: settle }));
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
const signed = (amount) => `+${number(amount)}`;
const pushesOf = (record) => [...(record?.pushes ?? []), ...(record?.more_pushes ?? [])];
const isConstant = (real) => real?.counts.length === 1;
const isSilent = (real) => isConstant(real) && real.examples[0].score === 0;
// Chinese and Japanese have no spaces, so each of their characters counts as a word.
const wordsIn = (text) => ` ${(text.normalize("NFKC").toLowerCase().replace(/[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}]/gu, " $& ").match(/\d+(?:\.\d+)+|[\p{L}\p{M}\p{N}\p{So}]+/gu) ?? []).join(" ")} `;
const isWide = (drawing) => drawing?.size[0] > 2 * drawing?.size[1];

function classLayer() {
  const undrawn = { slug: "-", name: "classes", is_classes: true, shape: [model.classes.length] };
  return model.layers.find((layer) => layer.is_classes) ?? undrawn;
}

function picture(layer, drawing, alt, small) {
  if (!drawing) return el("div", { className: "blank" }, "not drawn");
  if (drawing.status === "dead") return el("div", { className: "blank" }, "no picture");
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
    isSilent(record?.real) && "silent on data",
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
  const examples = Math.max(0, ...model.layers.map((layer) => layer.examples));
  const data = examples ? `, with ${count(examples)} real example${examples > 1 ? "s" : ""}` : "";
  return [model.name, el("p", {}, `What excites each unit. Input ${sides(settings.shape)}${data}.`), stages,
    el("details", {}, el("summary", {}, `All ${model.table.length} layers`), el("div", { className: "scroll" }, table))];
}

// A number is a unit's, or a class's name. "unit 8" and "class 8" say which.
function searchFor(text, layer) {
  const [, kind, rest] = wordsIn(text).match(/^(?: (class|unit)(?= \S))?(.*)$/);
  const asked = /^ \d+ $/.test(rest) ? Number(rest) : undefined;
  const named = model.classes.flatMap((label, index) => (wordsIn(label).includes(rest) ? [index] : []));
  const isName = model.classes.some((label) => wordsIn(label) === rest);
  const byNumber = kind === "class" && asked !== undefined && !isName;
  const classes = new Set(kind === "unit" ? [] : byNumber ? [asked] : named);
  return (unit, record) => {
    if (!text.trim()) return {};
    const isUnit = unit === asked && kind !== "class";
    const [push] = pushesOf(record).filter(([index]) => classes.has(index)).sort((a, b) => b[1] - a[1]);
    const isFlagged = !kind && flagsOf(record).some((flag) => wordsIn(flag).includes(rest));
    return isUnit || push || isFlagged || (layer.is_classes && classes.has(unit)) ? { isUnit, push } : undefined;
  };
}

async function layerPage(layer, query) {
  const units = await unitsOf(layer);
  const score = (each) => each.record?.filter?.score ?? 0;
  const real = (each) => each.record?.real?.examples[0].score ?? -Number.MAX_VALUE;
  const pushed = (each) => each.match.push?.[1] ?? 0;
  const entries = Array.from({ length: layer.shape[0] }, (_, unit) => {
    const record = units[unit];
    const node = card(layer, unit, record, record?.filter && `score ${number(record.filter.score)}`);
    return { unit, record, node, remark: el("small", { className: "push" }) };
  });
  const orders = {
    ...(layer.is_classes
      ? { name: (a, b) => nameOf(layer, a.unit).localeCompare(nameOf(layer, b.unit), "en", { numeric: true }) }
      : { "best match": (a, b) => !!b.match.isUnit - !!a.match.isUnit || pushed(b) - pushed(a) }),
    number: (a, b) => a.unit - b.unit,
    "highest score": (a, b) => score(b) - score(a),
    "lowest score": (a, b) => score(a) - score(b),
    ...(layer.examples && { "best real example": (a, b) => real(b) - real(a) }),
    "flagged first": (a, b) => flagsOf(b.record).length - flagsOf(a.record).length,
  };
  const placeholder = layer.is_classes ? "A name or a number" : "12, class 8, cat, dead, duplicate";
  const search = el("input", { type: "search", id: "search", placeholder, value: query.get("q") ?? "" });
  const sort = el("select", { id: "sort" }, Object.keys(orders).map((name) => el("option", { selected: name === query.get("sort") }, name)));
  const shown = el("output");
  const grid = cards([], layer.samples?.[0]?.[1]);
  grid.addEventListener("keydown", moveInGrid);
  function show() {
    const matches = searchFor(search.value, layer);
    const kept = entries.map((each) => ({ ...each, match: matches(each.unit, each.record) })).filter((each) => each.match);
    for (const { node, remark, match: { push } } of kept) {
      if (!push) remark.remove();
      else node.querySelector("b").after(Object.assign(remark, { textContent: `${signed(push[1])} to ${nameOf(classLayer(), push[0])}` }));
    }
    kept.sort((a, b) => !a.record?.filter - !b.record?.filter || orders[sort.value](a, b));
    grid.replaceChildren(...kept.map((each) => each.node));
    shown.value = `${count(kept.length)} shown${kept.length ? "" : ". Search matches whole words."}`;
  }
  search.oninput = sort.onchange = () => {
    history.replaceState(history.state, "", `${address(layer)}?${new URLSearchParams({ q: search.value, sort: sort.value })}`);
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
  // On the command line a number is a name first.
  const named = model.classes.some((name, index) => /^\d+$/.test(name) && +name !== index);
  const what = layer.is_classes ? ["--class", named ? nameOf(layer, unit) : unit] : ["--layer", layer.name, `--${kind.toLowerCase()}`, unit];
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

function realExamples(layer, real) {
  const section = (about, ...content) => el("section", {}, el("h2", {}, "Strongest real examples"), el("p", {}, about), content);
  const all = `all ${count(real.counts.reduce((a, b) => a + b))} examples`;
  if (isSilent(real)) return section(`None: it is silent on ${all}.`);
  if (isConstant(real)) return section(`Its score is ${number(real.examples[0].score)} on ${all}.`, examplesOf(layer, real.examples));
  const fired = real.examples.filter((each) => each.score !== 0);
  if (!fired.length) return section(`None: it never rises above zero on ${all}.`);
  const rest = fired.length < real.examples.length && fired.every((each) => each.score > 0) ? " It rises above zero on no others." : "";
  return section((layer.shape.length > 1 ? "Each is cut to where the unit fired most." : "") + rest, examplesOf(layer, fired));
}

function examplesOf(layer, examples) {
  return cards(examples.map((each) => el("figure", { className: "card" },
    picture(layer, { ...each, file: `${each.file}?${VISIT}` }, each.name), el("b", { className: "file" }, each.name), el("small", {}, `score ${number(each.score)}`))), examples[0], "few");
}

async function pushersOf(index) {
  const layers = model.layers.filter((layer) => !layer.is_classes).reverse();
  const sections = await Promise.all(layers.map(async (layer) => {
    const pushes = Object.entries(await unitsOf(layer))
      .flatMap(([unit, record]) => pushesOf(record).filter(([pushed]) => pushed === index).map(([, amount]) => [unit, amount]))
      .sort((a, b) => b[1] - a[1]);
    const name = nameOf(classLayer(), index);
    const all = el("a", { href: `${address(layer)}?${new URLSearchParams({ q: `class ${/^\d+$/.test(name) ? name : index}` })}` }, "Rank them in the layer");
    return linked(`Pushed most by ${layer.name}`, ["How far this logit falls, on each unit's picture, when the unit is silenced. ", all], layer, pushes.slice(0, 6), signed);
  }));
  return sections.flat();
}

async function unitPage(layer, unit) {
  const units = await unitsOf(layer);
  const record = units[unit] ?? {};
  const drawn = Object.keys(units).map(Number).filter((each) => units[each].filter);
  const step = (to, rel, text) => to !== undefined && el("a", { href: address(layer, to), rel }, text);
  const previous = model.layers.find((each) => each.name === record.previous) ?? { name: record.previous };
  const kinds = record.neuron ? ["Filter", "Neuron"] : ["Filter"];
  return [
    layer.is_classes ? `${model.classes[unit]}` : `${layer.name}, unit ${unit}`,
    el("p", { className: "steps" }, step(drawn.findLast((each) => each < unit), "prev", "← Previous"),
      el("a", { href: address(layer) }, `All of ${layer.is_classes ? "the classes" : layer.name}`), step(drawn.find((each) => each > unit), "next", "Next →")),
    flags(record),
    el("div", { className: "portraits" },
      portrait(layer, record.filter, record.neuron ? "Filter" : layer.is_classes ? `Class ${unit}` : "Unit", record.neuron ? "What excites its whole map most." : "What excites it most."),
      record.neuron && portrait(layer, record.neuron, "Neuron", "What excites one position of it most."),
      record.real && !isConstant(record.real) && histogram(record.real)),
    record.real && realExamples(layer, record.real),
    await linked("Duplicates", "On every input tried, each one's response is this unit's times a constant.", layer, record.twins, (scale) => `× ${number(scale)}`),
    ...(layer.is_classes ? await pushersOf(unit) : []),
    await linked(`Fed by ${previous.name}`, "Each unit's share of what excites this one, on its picture.", previous, record.feeds, percent),
    await linked("Pushes these classes", "How far each logit falls, on its picture, when the unit is silenced.", classLayer(), record.pushes, signed),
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

async function pageOrFailure(hash) {
  const [path, query] = hash.split("?");
  try {
    model ??= await atlas.load("model");
    return await pageAt(path, new URLSearchParams(query));
  } catch (error) {
    const again = el("button", { onclick: () => location.reload() }, "Try again");
    return [undefined, ["This page could not be loaded", el("p", { role: "alert" }, error.message), again]];
  }
}

// Where the reader was on each page of the history, by the key in that entry's state.
const places = new Map();
let shownKey;
const focusables = () => [...document.querySelectorAll("main a, main input, main select")];

function notePlace() {
  const place = { scroll: scrollY, focus: focusables().indexOf(document.activeElement) };
  places.set(shownKey, place);
  // Only the entry's own state outlives a reload.
  if (shownKey && history.state?.key === shownKey) history.replaceState({ key: shownKey, ...place }, "");
}

async function route(event) {
  const { hash } = location;
  if (shownKey) notePlace();
  shownKey = undefined;
  if (!history.state?.key) history.replaceState({ key: Math.random() }, "");
  const waiting = setTimeout(() => hash === location.hash && !shownKey && document.querySelector("main").replaceChildren(el("h1", {}, "Loading…")), 300);
  const [current, [heading, ...content]] = await pageOrFailure(hash);
  clearTimeout(waiting);
  if (hash !== location.hash) return;
  if (model) {
    const tabs = [...model.layers.filter((layer) => !layer.is_classes), ...(model.classes.length ? [classLayer()] : [])];
    document.querySelector("nav").replaceChildren(el("a", { href: "#/" }, model.name),
      ...tabs.map((layer) => el("a", { href: address(layer), ariaCurrent: layer.slug === current?.slug ? "page" : null }, title(layer))));
  }
  document.querySelector("main").replaceWith(el("main", {}, el("h1", { tabIndex: -1 }, heading), ...content));
  document.title = !model || heading === model.name ? heading : `${heading} · ${model.name}`;
  shownKey = history.state.key;
  const { scroll = 0, focus } = places.get(shownKey) ?? history.state;
  (focusables()[focus] ?? (event && document.querySelector("h1")))?.focus({ preventScroll: true });
  scrollTo(0, scroll);
}

history.scrollRestoration = "manual";
// Safari does not focus a link that is clicked.
addEventListener("click", (event) => {
  event.target.closest("main a")?.focus({ preventScroll: true });
  notePlace();
});
addEventListener("pagehide", notePlace);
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
