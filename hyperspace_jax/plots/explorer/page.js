// Users' text reaches the page only as textContent. Plotly would read it as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [plot, tip] = [byId("plot"), byId("tip")];
const everyone = [...data.labels.keys()];
const hiddenClasses = new Set();
const MOST_LISTED = 200;
const PAGE_LENGTH = 5;
const MOST_NAMED_NODES = 30;
const NAME_FONT = "12px sans-serif";
const ruler = document.createElement("canvas").getContext("2d");
let visible = everyone;
let chosen = null;
let listed = PAGE_LENGTH;

const labelOf = (at) => data.classes[data.labels[at]];
const isMistake = (at) => data.predictions[at] !== labelOf(at);
const short = (number) => String(Number(number.toPrecision(3)));
const count = (number) => number.toLocaleString("en");
const inSphere = () => byId("view").value === "sphere";

// For each example: how many neighbours have another label, and which of those is commonest.
const votes = everyone.map((at) => {
  const others = data.neighbors[at].map((n) => data.labels[n]).filter((l) => l !== data.labels[at]);
  const counts = others.map((label) => others.filter((other) => other === label).length);
  const most = Math.max(0, ...counts);
  return { others: others.length, most, label: others[counts.indexOf(most)] };
});

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function card(at, remark = "") {
  const facts = [`Label: ${labelOf(at)}`];
  if (data.predictions && isMistake(at)) facts.push(`Predicted: ${data.predictions[at]}`);
  if (data.scores) facts.push(`OOD score: ${short(data.scores[at])}`);
  const lines = [...facts, remark].map((fact) => element("small", "", fact));
  if (data.texts) lines.unshift(element("q", "", data.texts[at]));
  const node = element("button", "example", element("span", "", data.ids[at], ...lines));
  if (data.sheet) {
    const [{ across }, thumbnail] = [data.sheet, element("span", "thumbnail")];
    const offsets = [at % across, Math.floor(at / across)].map((tiles) => `${-48 * tiles}px`);
    thumbnail.style.backgroundPosition = offsets.join(" ");
    node.prepend(thumbnail);
  }
  node.onclick = () => choose(at);
  return node;
}

function trace([x, y, z], style) {
  const type = inSphere() ? "scatter3d" : "scattergl";
  return { type, x, y, z, mode: "markers", hoverinfo: "skip", ...style };
}

const placesOf = (rows) => data.views[byId("view").value].map((axis) => rows.map((at) => axis[at]));

// Many curves as one trace, with gaps between them.
function curves(list, color) {
  const axes = list[0].map((_, axis) => list.flatMap((curve) => [...curve[axis], null]));
  return trace(axes, { mode: "lines", line: { color, width: 1 } });
}

function circle(place) {
  const points = [...Array(97).keys()].map((step) => place((step * Math.PI) / 48));
  return points[0].map((_, axis) => points.map((point) => point[axis]));
}

function scenery() {
  const { sin, cos, PI } = Math;
  if (inSphere()) {
    const rings = [1, 2, 3, 4, 5, 6].flatMap((step) => {
      const [s, c] = [sin((step * PI) / 6), cos((step * PI) / 6)];
      return [circle((t) => [s * cos(t), s * sin(t), c]), circle((t) => [c * sin(t), s * sin(t), cos(t)])];
    });
    return [curves(rings, "#ccc")];
  }
  if (byId("view").value !== "disk") return [];
  const isGraph = data.tree?.isGraph;
  const parts = isGraph && data.metric === "euclidean" ? [] : [curves([circle((t) => [cos(t), sin(t)])], "#444")];
  if (data.tree?.edges.length) parts.push(curves(data.tree.edges, isGraph ? "rgba(0, 0, 0, 0.2)" : "#333"));
  if (data.tree && !isGraph) {
    const marker = { color: "#222", size: data.tree.depths.map((depth) => 4 + 7 / (1 + depth)) };
    parts.push(trace(data.tree.places, { name: "tree", hoverinfo: "none", marker }));
  }
  return parts;
}

// The names that fit without covering each other at this zoom, from the root downwards.
function nodeNames() {
  if (byId("view").value !== "disk" || !data.tree) return [];
  const { names, depths, places, isGraph } = data.tree;
  const { xaxis, yaxis } = plot._fullLayout;
  ruler.font = NAME_FONT;
  const named = [];
  for (const node of isGraph ? names.keys() : [...names.keys()].sort((a, b) => depths[a] - depths[b])) {
    const [x, y] = [xaxis.l2p(places[0][node]), yaxis.l2p(places[1][node])];
    const half = ruler.measureText(names[node]).width / 2 + 5;
    const isInView = x > 0 && x < xaxis._length && y > 0 && y < yaxis._length;
    const covers = (other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 21;
    if (isInView && !named.some(covers)) named.push({ node, x, y, half });
    if (named.length === MOST_NAMED_NODES) break;
  }
  return named.map(({ node }) => ({
    text: names[node].replace(/[&<>$]/g, (mark) => `&#${mark.charCodeAt(0)};`),
    x: places[0][node],
    y: places[1][node],
    yshift: 12,
    showarrow: false,
    font: { family: "sans-serif", size: 12 },
    bgcolor: "rgba(255, 255, 255, 0.7)",
  }));
}

const nameNodes = () => Plotly.relayout(plot, { annotations: nodeNames() });

function coloring() {
  const colorbar = { thickness: 12, len: 0.6 };
  switch (byId("color").value) {
    case "mistake":
      return { color: visible.map((at) => (isMistake(at) ? "#d62728" : "#c8ccd2")) };
    case "score": {
      // By rank, since one huge score would leave the rest a single colour.
      const sorted = [...new Set(data.scores)].sort((a, b) => a - b);
      const rank = new Map(sorted.map((score, at) => [score, at]));
      const tickvals = [0, 1, 2, 3, 4].map((part) => Math.round((part * (sorted.length - 1)) / 4));
      const ticktext = tickvals.map((at) => short(sorted[at]));
      const color = visible.map((at) => rank.get(data.scores[at]));
      const range = { cmin: 0, cmax: Math.max(sorted.length - 1, 1) };
      return { color, ...range, colorscale: "Viridis", colorbar: { ...colorbar, tickvals, ticktext } };
    }
    case "disagreement": {
      const colorscale = [[0, "#c8ccd2"], [1, "#d62728"]];
      const color = visible.map((at) => votes[at].others);
      return { color, cmin: 0, cmax: data.neighbors[0].length, colorscale, colorbar };
    }
    default:
      return { color: visible.map((at) => data.colors[data.labels[at]]) };
  }
}

// What stands out is drawn last, on top.
function prominence(at) {
  const mode = byId("color").value;
  if (mode === "mistake") return Number(isMistake(at));
  if (mode === "score") return data.scores[at];
  return mode === "disagreement" ? votes[at].others : 0;
}

function selection() {
  const rows = chosen === null ? [] : [chosen, ...data.neighbors[chosen]];
  const size = rows.map((at) => (at === chosen ? 18 : 10) * (inSphere() ? 0.6 : 1));
  const marker = { symbol: "circle-open", color: "#000", size, line: { width: 2 } };
  return trace(placesOf(rows), { name: "selection", marker });
}

async function draw() {
  const view = byId("view").value;
  visible = everyone.filter((at) => !hiddenClasses.has(data.labels[at]));
  visible.sort((a, b) => prominence(a) - prominence(b));
  const size = Math.max(3, Math.min(8, 250 / Math.sqrt(everyone.length))) * (inSphere() ? 0.6 : 1);
  const marker = { size, opacity: 0.8, ...coloring() };
  const examples = trace(placesOf(visible), { name: "examples", hoverinfo: "none", marker });
  const axis = () => ({ visible: view === "flat", zeroline: false, showspikes: false });
  const layout = {
    uirevision: view, // Keeps the zoom until the view changes.
    margin: { l: 40, r: 10, t: 25, b: 25 },
    showlegend: false,
    dragmode: inSphere() ? "orbit" : "pan",
    hovermode: "closest",
    xaxis: axis(),
    yaxis: { ...axis(), scaleanchor: "x" },
    scene: { xaxis: axis(), yaxis: axis(), zaxis: axis(), aspectmode: "cube", camera: { eye: { x: 0.9, y: 0.9, z: 0.6 } } },
  };
  const buttons = inSphere() ? ["resetCameraLastSave3d"] : ["zoom2d", "pan2d", "autoScale2d"];
  const config = { responsive: true, scrollZoom: true, doubleClick: "autosize", displaylogo: false, modeBarButtons: [["toImage", ...buttons]] };
  await Plotly.react(plot, [examples, ...scenery(), selection()], layout, config);
  if (view === "disk") await nameNodes();
  const sample = data.total > everyone.length ? `, sampled from ${count(data.total)}` : "";
  byId("note").textContent =
    `${count(visible.length)} of ${count(everyone.length)} examples${sample}. ${data.notes[view]} ` +
    `Neighbours are by ${data.metric} distance in all dimensions. Scroll to zoom.`;
}

function choose(at) {
  if (at === chosen) return;
  chosen = at;
  const isNone = at === null;
  const remark = (rank) => `Distance: ${short(data.distances[at][rank])}`;
  byId("chosen").replaceChildren(...(isNone ? [] : [card(at)]));
  byId("neighbors").replaceChildren(...(isNone ? [] : data.neighbors[at]).map((n, rank) => card(n, remark(rank))));
  [byId("hint").hidden, byId("clear").hidden] = [!isNone, isNone];
  document.querySelector("aside").scrollTop = 0;
  // A redraw inside Plotly's own click event would repeat that event in 3-D.
  setTimeout(() => draw().then(bringIntoView));
}

function bringIntoView() {
  if (chosen === null || inSphere()) return;
  const moves = ["xaxis", "yaxis"].map((axis, at) => {
    const [[low, high], place] = [plot._fullLayout[axis].range, data.views[byId("view").value][at][chosen]];
    const around = [place - (high - low) / 2, place + (high - low) / 2];
    return place < low || place > high ? { [`${axis}.range`]: around } : {};
  });
  const change = Object.assign({}, ...moves);
  if (Object.keys(change).length) Plotly.relayout(plot, change);
}

function find(text) {
  const at = data.ids.indexOf(text);
  const where = data.total > everyone.length ? "among the examples that are shown" : "here";
  byId("found").textContent = text && at < 0 ? `There is no id ${text} ${where}.` : "";
  choose(at < 0 ? null : at);
}

function matchingClasses() {
  const wanted = byId("filter").value.toLowerCase();
  return [...data.classes.keys()].filter((label) => data.classes[label].toLowerCase().includes(wanted));
}

function listClasses() {
  const matching = matchingClasses();
  const lines = matching.slice(0, MOST_LISTED).map((label) => {
    const [box, dot] = [element("input", ""), element("span", "dot")];
    Object.assign(box, { type: "checkbox", checked: !hiddenClasses.has(label) });
    box.onchange = () => showClasses([label], box.checked);
    dot.style.background = data.colors[label];
    return element("label", "", box, dot, data.classes[label]);
  });
  const rest = matching.length - lines.length;
  byId("classes").replaceChildren(...lines, rest ? `Search for the other ${rest}.` : "");
}

// The list that goes with the colours, among the classes that are shown.
function ranking() {
  const shown = everyone.filter((at) => !hiddenClasses.has(data.labels[at]));
  if (byId("color").value === "score") {
    const rows = shown.sort((a, b) => data.scores[b] - data.scores[a]);
    return { title: "Highest OOD scores", about: "The most unusual come first.", rows, remark: () => "" };
  }
  if (byId("color").value === "mistake") {
    return { title: "Mistakes", about: "These are red, and the others grey.", rows: shown.filter(isMistake), remark: () => "" };
  }
  const k = data.neighbors[0].length;
  const rows = shown
    .filter((at) => votes[at].most > k / 2)
    .sort((a, b) => votes[b].most - votes[a].most || data.distances[a][k - 1] - data.distances[b][k - 1]);
  const remark = (at) => `${votes[at].most} of ${k} neighbours: ${data.classes[votes[at].label]}`;
  return { title: "Possibly mislabelled", about: "Most of these examples' neighbours share another label.", rows, remark };
}

function listRanked(length = PAGE_LENGTH) {
  const { title, about, rows, remark } = ranking();
  listed = length;
  byId("ranking").textContent = `${title} (${count(rows.length)})`;
  byId("about").textContent = rows.length ? about : "There are none.";
  byId("ranked").replaceChildren(...rows.slice(0, length).map((at) => card(at, remark(at))));
  [byId("save").hidden, byId("more").hidden] = [!rows.length, rows.length <= length];
}

function saveRanked() {
  const { title, rows, remark } = ranking();
  // A spreadsheet would run text that starts as a formula does.
  const cell = (value) => (typeof value === "number" ? value : `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`);
  const line = (at) => [data.ids[at], labelOf(at), data.predictions?.[at] ?? "", data.scores?.[at] ?? "", remark(at)];
  const lines = [["id", "label", "predicted", "ood_score", "remark"], ...rows.map(line)];
  const file = new Blob(["\ufeff", ...lines.map((cells) => `${cells.map(cell).join(",")}\n`)], { type: "text/csv" });
  Object.assign(element("a", ""), { href: URL.createObjectURL(file), download: `${title}.csv` }).click();
}

function showClasses(labels, isShown) {
  for (const label of labels) hiddenClasses[isShown ? "delete" : "add"](label);
  listRanked();
  draw();
}

function showTip({ points: [point] }) {
  const isNode = point.data.name === "tree";
  tip.replaceChildren(isNode ? data.tree.names[point.pointNumber] : card(visible[point.pointNumber]));
  tip.hidden = false;
}

async function start() {
  byId("title").textContent = data.title;
  document.title = data.title || document.title;
  if (data.sheet) {
    const image = `url(data:image/jpeg;base64,${data.sheet.jpeg})`;
    const rule = `.thumbnail { background-image: ${image}; background-size: ${48 * data.sheet.across}px }`;
    document.head.append(element("style", "", rule));
  }
  if (!data.predictions) document.querySelector("[value=mistake]").remove();
  if (!data.scores) document.querySelector("[value=score]").remove();
  if (data.tree?.isGraph) {
    byId("view").value = "disk";
    byId("ranked").parentElement.hidden = true;
  }
  byId("view").onchange = draw;
  byId("color").onchange = () => {
    listRanked();
    draw();
  };
  byId("more").onclick = () => listRanked(listed + 10 * PAGE_LENGTH);
  byId("save").onclick = saveRanked;
  byId("clear").onclick = () => choose(null);
  byId("filter").oninput = listClasses;
  for (const [id, isShown] of [["all", true], ["none", false]]) {
    byId(id).onclick = () => {
      showClasses(matchingClasses(), isShown);
      listClasses();
    };
  }
  byId("find").oninput = ({ target }) => find(target.value.trim());
  document.addEventListener("mousemove", ({ clientX, clientY }) => {
    Object.assign(tip.style, { left: `${clientX + 14}px`, top: `${Math.min(clientY + 14, innerHeight - 100)}px` });
  }, true);
  listClasses();
  listRanked();
  await draw();
  plot.on("plotly_relayout", (change) => "annotations" in change || byId("view").value !== "disk" || nameNodes());
  plot.on("plotly_hover", showTip);
  plot.on("plotly_unhover", () => (tip.hidden = true));
  plot.on("plotly_click", ({ points: [point] }) => {
    if (point.data.name === "examples") choose(visible[point.pointNumber]);
  });
}

start();
