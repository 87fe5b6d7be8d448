"use strict";

const page = JSON.parse(document.getElementById("data").textContent);
const computations = page.artifact.computations;
const CHART = { width: 1200, left: 150, right: 40, axis: 22 };

// Strings become text nodes, so nothing from a model is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child !== null) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((max, item) => Math.max(max, of(item)), -Infinity);
const percent = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;

function time(seconds) {
  if (seconds === null) return "";
  if (seconds < 1e-3) return `${(seconds * 1e6).toFixed(1)} µs`;
  return seconds < 1 ? `${(seconds * 1e3).toFixed(2)} ms` : `${seconds.toFixed(2)} s`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power > 0 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function list(items, shown) {
  return items.slice(0, shown).join(", ") + (items.length > shown ? ` and ${items.length - shown} more` : "");
}

function groups(items, keyOf) {
  const byKey = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!byKey.has(key)) byKey.set(key, []);
    byKey.get(key).push(item);
  }
  return [...byKey].map(([key, members]) => ({ key, members }));
}

function timedGroups(items, keyOf) {
  return groups(items, keyOf)
    .map((group) => ({ ...group, seconds: sum(group.members, (member) => member.seconds) }))
    .sort((one, other) => other.seconds - one.seconds);
}

const note = (text) => html("p", { class: "note" }, text);
const short = (...children) => html("span", { class: "short" }, children);
const section = (title, ...children) => html("section", {}, html("h2", {}, title), children);
const label = (number) => `${number}: ${computations[number - 1]?.computation ?? ""}`;

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th", headings), rows.map((cells) => row("td", cells)));
}

function bar(part, whole, kind = "") {
  const share = percent(part, whole);
  return short(html("span", { class: `bar ${kind}` }, html("span", { style: `width: ${share}` })), share);
}

function linkTo(number) {
  const link = html("a", { href: `#computation-${number}` }, label(number));
  link.addEventListener("click", () => document.getElementById(`computation-${number}`).setAttribute("open", ""));
  return link;
}

const chart = (height, name, ...children) =>
  svg("svg", { viewBox: `0 0 ${CHART.width} ${height + CHART.axis}`, role: "img", "aria-label": name }, children);
const across = (share) => CHART.left + share * (CHART.width - CHART.left - CHART.right);
const sideLabel = (y, text) => svg("text", { x: CHART.left - 8, y: y + 4, "text-anchor": "end" }, text);
const footLabel = (share, height, text) => svg("text", { x: across(share), y: height + 16, "text-anchor": "middle" }, text);
const QUARTERS = [0, 0.25, 0.5, 0.75, 1];

function header() {
  const { artifact, profile, compile } = page;
  const figure = (value, name) => html("div", {}, html("strong", {}, value), name);
  return [
    html("h1", {}, page.name),
    note(`${artifact.target}, by ${artifact.compiler}`),
    html("div", { class: "figures" },
      compile ? figure(time(compile.seconds), "to compile") : null,
      profile ? figure(time(profile.seconds), "a run") : null,
      profile?.peaks ? figure(percent(profile.roofline_seconds, profile.seconds), "of the roofline") : null,
      figure(size(artifact.peak_bytes), "peak memory"),
      figure(computations.length, `distinct computations in ${sum(computations, (each) => each.count)} calls`)),
  ];
}

function compileTime(jobs) {
  const total = sum(jobs, (job) => job.seconds);
  const rows = timedGroups(jobs, (job) => job.kind).map(({ key, members, seconds }) => {
    const steps = timedGroups(members.flatMap((job) => job.steps), (step) => step.name);
    const longest = steps.slice(0, 4).map((step) => `${step.key} ${time(step.seconds)}`);
    return [key, members.length, short(time(seconds)), bar(seconds, total, key), longest.join(", ")];
  });
  return table(["Job", "Count", "Time", "Share", "Longest steps"], rows);
}

function timeline(jobs) {
  const first = -largest(jobs, (job) => -job.start);
  const span = largest(jobs, (job) => job.start + job.seconds) - first || 1;
  const lanes = groups(jobs, (job) => job.slot).sort((one, other) => one.key - other.key);
  const laneHeight = lanes.length > 16 ? 14 : 24;
  const height = lanes.length * laneHeight;
  const box = (job, y) => {
    const x = across((job.start - first) / span);
    const width = Math.max(across(job.seconds / span) - CHART.left - 0.5, 0.5);
    const about = [job.kind, job.backend, job.number > 0 ? label(job.number) : "", `in ${time(job.seconds)}`];
    return svg("rect", { class: job.kind, x, y: y + 2, width, height: laneHeight - 4 },
      svg("title", {}, about.filter(Boolean).join(" ")));
  };
  return chart(height, "The jobs of each worker over time",
    QUARTERS.map((share) => [
      svg("line", { x1: across(share), x2: across(share), y1: 0, y2: height }),
      footLabel(share, height, share > 0 ? time(share * span) : "0"),
    ]),
    lanes.map(({ members }, lane) => [
      sideLabel((lane + 0.5) * laneHeight, members[0].worker.slice(-20)),
      members.map((job) => box(job, lane * laneHeight)),
    ]));
}

function compileSections() {
  if (!page.compile) {
    return section("Compile time", note("Compile with --trace FILE, and give that file to hlofarm report --trace."));
  }
  const jobs = page.compile.jobs;
  if (jobs.length === 0) return section("Compile time", note("No job ran: the farm had this artifact already."));
  return [
    section("Compile time", compileTime(jobs)),
    section("Timeline", note("A row for each slot of a worker. Point at a job for its name."), timeline(jobs)),
  ];
}

function runTime() {
  const profile = page.profile;
  if (!profile) return section("Run time", note(`Not measured: ${page.not_run}.`));
  const SHOWN = 25;
  const slowest = [...profile.computations].sort((one, other) => other.seconds - one.seconds);
  const rows = slowest.slice(0, SHOWN).map((each) => [
    linkTo(each.number),
    list(each.sources, 1),
    each.backend,
    each.runs,
    short(time(each.seconds)),
    bar(each.seconds, profile.step_seconds),
    each.bound_by ? short(`${percent(each.roofline_seconds, each.seconds)} ${each.bound_by}`) : "",
  ]);
  const addRest = (name, seconds) => {
    if (seconds > 0) rows.push([name, "", "", "", short(time(seconds)), bar(seconds, profile.step_seconds), ""]);
  };
  addRest(`${slowest.length - SHOWN} smaller ones`, sum(slowest.slice(SHOWN), (each) => each.seconds));
  addRest("Copies between computations", profile.copy_seconds);
  return section("Run time",
    profile.no_roofline ? note(`No roofline: ${profile.no_roofline}.`) : null,
    table(["Computation", "Source", "Back end", "Runs", "Time", "Share", "Of roofline"], rows));
}

function memory() {
  const { schedule, artifact } = page;
  if (!schedule) return section("Memory", note("The artifact does not record this; compile the model again."));
  const fixed = size(artifact.peak_bytes - artifact.scratch_bytes);
  const about = `Scratch in use at each call, in an arena of ${size(artifact.scratch_bytes)}. ` +
    `Arguments and results take another ${fixed}, and constants ${size(artifact.constant_bytes)}.`;
  if (artifact.scratch_bytes === 0) return section("Memory over the schedule", note(about));
  const height = 140;
  const up = (bytes) => height - ((height - 10) * bytes) / artifact.scratch_bytes;
  // Where there are more calls than pixels, a column shows the fullest of its calls.
  const perColumn = Math.ceil(schedule.length / 500);
  const calls = schedule.map((call, index) => ({ ...call, index }));
  const columns = groups(calls, (call) => Math.floor(call.index / perColumn));
  const width = (across(1) - CHART.left) / columns.length;
  const column = ({ key, members }) => {
    const call = members.reduce((one, other) => (other.live_bytes > one.live_bytes ? other : one));
    const y = up(call.live_bytes);
    return svg("rect", { x: across(key / columns.length), y, width: width > 4 ? width - 1 : width, height: height - y },
      svg("title", {}, `${size(call.live_bytes)} at call ${call.index + 1}, of computation ${label(call.number)}`));
  };
  const level = (bytes) => [
    svg("line", { x1: across(0), x2: across(1), y1: up(bytes), y2: up(bytes) }),
    sideLabel(up(bytes), size(bytes)),
  ];
  return section("Memory over the schedule", note(about),
    chart(height, "Scratch in use at each call",
      [0, 0.5, 1].map((share) => level(share * artifact.scratch_bytes)),
      columns.map(column),
      footLabel(0, height, "call 1"),
      footLabel(1, height, `call ${schedule.length}`)));
}

function computation(each, compileSeconds) {
  const kernels = page.profile?.computations[each.number - 1].kernels ?? [];
  const outcomes = [
    [each.backend, each.config, time(each.seconds), each.untuned ? `chosen untuned: ${each.untuned}` : "winner"],
    ...each.others.map((trial) =>
      [trial.backend, trial.config, time(trial.seconds), trial.rejection ? `rejected: ${trial.rejection}` : ""]),
    ...each.refusals.map((refusal) => [refusal.backend, "", "", `refused: ${refusal.reason}`]),
  ];
  const facts = [`${each.count} ×`, each.backend, compileSeconds ? `${time(compileSeconds)} to compile` : ""];
  return html("details", { id: `computation-${each.number}` },
    html("summary", {}, label(each.number), " ", html("span", { class: "note" }, facts.filter(Boolean).join(" · "))),
    each.sources.length > 0 ? note(`From ${list(each.sources, 12)}`) : null,
    kernels.length > 0 ? note(`In a run: ${kernels.map((one) => `${one.name} ${time(one.seconds)}`).join(", ")}`) : null,
    table(["Back end", "Config", "Time", "Outcome"], outcomes),
    page.hlo ? html("pre", {}, page.hlo[each.number - 1]) : null);
}

function candidates() {
  const spent = new Map(timedGroups(page.compile?.jobs ?? [], (job) => job.number).map((of) => [of.key, of.seconds]));
  return section("Candidates and refusals", computations.map((each) => computation(each, spent.get(each.number))));
}

document.title = `${page.name} · hlofarm report`;
fill(document.querySelector("main"), {}, [header(), compileSections(), runTime(), memory(), candidates()]);
