"use strict";
// Users' names reach the page only as text nodes. Only one page of rows exists at a time.
const PAGE_SIZE = 50, BINS = 40;
const find = (selector) => document.querySelector(selector);
const episodes = JSON.parse(find("#episodes").textContent);
const tasks = [...new Set(episodes.map((episode) => episode.task))].filter(Boolean).sort();
const view = { key: "score", direction: 1, page: 0 };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function curve(episode) {
  const { progress, uncertainty, steps } = episode;
  const points = (side) =>
    progress.map((value, at) => {
      const height = Math.min(1000, Math.max(0, value + side * uncertainty[at]));
      return `${(at * steps) / (progress.length - 1)},${1000 - height}`;
    });
  const spans = Object.entries(episode.spans).flatMap(([kind, found]) =>
    found.map(([first, last]) => svg("rect", { class: kind, x: first, width: last - first, height: 1000 })),
  );
  const arrival = { class: "arrival", x1: episode.arrival, x2: episode.arrival, y2: 1000 };
  return svg(
    "svg",
    { viewBox: `0 0 ${steps || 1} 1000`, preserveAspectRatio: "none" },
    ...spans,
    svg("polygon", { points: [...points(1), ...points(-1).reverse()].join(" ") }),
    svg("polyline", { points: points(0).join(" ") }),
    ...(episode.arrival === null ? [] : [svg("line", arrival)]),
  );
}

// The curve and, for video, the frame under the cursor. At rest that is the last.
function plot(episode) {
  const drawn = curve(episode), cursor = svg("line", { y2: 1000 }), caption = html("small", {});
  const film = episode.film && html("img", { src: episode.film, alt: `Frames of episode ${episode.episode}` });
  let shown = 1;
  function show(share) {
    shown = Math.min(1, Math.max(0, share));
    const nearest = (count) => Math.round(shown * (count - 1));
    const step = nearest(episode.steps + 1), value = episode.progress[nearest(episode.progress.length)];
    filled(cursor, { x1: step, x2: step }, []);
    caption.textContent = `step ${step}` + (value === undefined ? "" : `, progress ${(value / 1000).toFixed(2)}`);
    if (film) film.style.objectPosition = `0 ${(100 * nearest(episode.frames)) / (episode.frames - 1 || 1)}%`;
  }
  if (film) film.onload = () => (film.style.width = `${film.naturalWidth}px`);
  drawn.append(cursor);
  show(1);
  const box = html("div", { class: "plot", tabindex: 0 }, film || "", html("div", {}, drawn, caption));
  box.onpointermove = (event) => {
    const { left, width } = drawn.getBoundingClientRect();
    show(event.clientX < left - 12 ? shown : (event.clientX - left) / width);
  };
  box.onpointerleave = () => show(1);
  box.onkeydown = (event) => show(shown + ({ ArrowLeft: -0.025, ArrowRight: 0.025 }[event.key] ?? 0));
  return box;
}

const plain = (key, title, digits = 0) => ({ key, title, cell: (episode) => [episode[key]?.toFixed(digits) ?? ""] });
const COLUMNS = [
  plain("episode", "Episode"),
  {
    key: "source", title: "Source", text: true,
    cell: (episode) => [episode.source, html("small", {}, tasks.length > 1 ? episode.task : "")],
  },
  plain("score", "Score", 2),
  {
    key: "verdict", title: "Verdict", text: true, width: "19%",
    cell: (episode) => [html("b", { class: episode.verdict }, episode.verdict), html("small", {}, episode.reason)],
  },
  { key: "final_progress", title: "Progress", text: true, width: "36%", cell: (episode) => [plot(episode)] },
  plain("steps", "Steps"),
  plain("arrival", "Arrival"),
  plain("idle_start", "Idle start"),
  plain("idle_end", "Idle end"),
  plain("stalled_steps", "Stalled steps"),
  plain("regressions", "Regressions"),
];

const collator = new Intl.Collator(undefined, { numeric: true });
function compare(first, second) {
  const a = first[view.key], b = second[view.key];
  if (a === null || b === null) return (a === null) - (b === null);
  return view.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function draw(page = 0) {
  const words = find("#search").value.toLowerCase(), verdict = find("#verdict").value, task = find("#task").value;
  const matches = (episode) =>
    (!verdict || episode.verdict === verdict) &&
    (!task || episode.task === task) &&
    [episode.episode, episode.source, episode.task, episode.reason].join("\n").toLowerCase().includes(words);
  const chosen = episodes.filter(matches).sort(compare), first = page * PAGE_SIZE;
  const shown = chosen.slice(first, first + PAGE_SIZE);
  const cell = (episode, column) => html("td", { class: column.text ? "text" : "" }, ...column.cell(episode));
  const row = (episode) => html("tr", {}, ...COLUMNS.map((column) => cell(episode, column)));
  view.page = page;
  find("tbody").replaceChildren(...shown.map(row));
  find("#count").textContent = shown.length
    ? `${first + 1} to ${first + shown.length} of ${chosen.length}`
    : "No episode matches";
  find("#previous").disabled = page === 0;
  find("#next").disabled = first + PAGE_SIZE >= chosen.length;
  for (const { key, head } of COLUMNS) {
    head.setAttribute("aria-sort", key !== view.key ? "none" : view.direction > 0 ? "ascending" : "descending");
  }
  window.scrollTo(0, 0);
}

function drawScores() {
  const binOf = (episode) => Math.min(BINS - 1, Math.floor(episode.score * BINS));
  const scored = episodes.filter((episode) => episode.score !== null);
  const bins = Array.from({ length: BINS }, (_, at) => scored.filter((episode) => binOf(episode) === at));
  const most = Math.max(...bins.map((bin) => bin.length));
  bins.forEach((bin, at) => {
    let y = 48;
    for (const verdict of bin.length ? ["failure", "doubtful", "keep"] : []) {
      // Heights go with the root of the count, so that a few failures show beside many successes.
      const share = bin.filter((episode) => episode.verdict === verdict).length / bin.length;
      const height = 48 * share * Math.sqrt(bin.length / most);
      y -= height;
      find("#scores").append(svg("rect", { class: verdict, x: 10 * at, y, width: 9, height }));
    }
  });
}

for (const column of COLUMNS) {
  column.head = html("th", { scope: "col", class: column.text ? "text" : "" }, html("button", {}, column.title));
  column.head.style.width = column.width ?? "";
  column.head.onclick = () => {
    view.direction = view.key === column.key ? -view.direction : 1;
    view.key = column.key;
    draw();
  };
  find("thead tr").append(column.head);
}
find("#task").append(...tasks.map((task) => html("option", { value: task }, task)));
find("#task").hidden = tasks.length < 2;
for (const control of ["#search", "#verdict", "#task"]) find(control).oninput = () => draw();
find("#previous").onclick = () => draw(view.page - 1);
find("#next").onclick = () => draw(view.page + 1);
drawScores();
draw();
