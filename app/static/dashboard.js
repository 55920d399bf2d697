// The dashboard's page. The server builds the figures and the HTML; this script polls for them and holds the zoom range.
"use strict";

const POLL_INTERVAL_MS = 2000;
const POLL_BACKOFF_FACTOR = 4;  // The delay between polls is at least this multiple of the last poll's duration, to limit the monitor's load.
const STATUSES = {ok: ["live", "good"], starting: ["starting", ""], silent: ["silent", "bad"], rejecting: ["rejecting messages", "bad"], disconnected: ["disconnected", "bad"]};

const $ = (id) => document.getElementById(id);
const renderedHtmlById = new Map();
let streams = [];
let selectedRun = null;  // Until the user selects a run, the first one that the server lists is shown.
let zoom = null;  // [begin, end] in the stream's time, or null for the whole period
let view = null;
let renderedViewKey = "";
let isPointerDown = false;
let isRefreshRequested = false;
let cancelPollDelay = () => {};

// Move the token from the address bar to session storage, which is private to this tab, host and port.
function storeToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

async function postRequest(operation, fields = {}) {
  const headers = {Authorization: `Bearer ${sessionStorage.getItem("token")}`};
  const response = await fetch(`api/${operation}`, {method: "POST", headers, body: JSON.stringify(fields)}).catch(() => {
    throw new Error("remwatch does not answer. If it was restarted, open its new link.");
  });
  if (response.status === 401) throw new Error("Open the whole link that remwatch printed; it holds the token.");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// Polling

async function runPollLoop() {
  for (;;) {
    isRefreshRequested = false;
    const started = performance.now();
    try {
      if (!document.hidden || !view) await updatePage();
      $("problem").hidden = true;
    } catch (error) {
      showStatus("not updating", "bad");
      $("problem").textContent = error.message;
      $("problem").hidden = false;
    }
    if (isRefreshRequested) continue;
    await new Promise((resolve) => {
      cancelPollDelay = resolve;
      setTimeout(resolve, Math.min(Math.max(POLL_INTERVAL_MS, POLL_BACKOFF_FACTOR * (performance.now() - started)), 60_000));
    });
  }
}

function requestRefresh() {
  isRefreshRequested = true;
  cancelPollDelay();
}

async function updatePage() {
  const state = await (await postRequest("state")).json();
  showState(state);
  if (!streams.length) {
    setHtml("notes", "<p>There is no stream yet.</p>");
    return;
  }
  const viewRequest = {stream: $("stream").value, run: Number($("run").value) || null, range: zoom};
  const key = JSON.stringify([viewRequest, state.version]);
  if (key === renderedViewKey) return;
  view = await (await postRequest("view", viewRequest)).json();
  $("content").hidden = false;
  for (const [id, html] of Object.entries(view.parts)) setHtml(id, html);
  $("effects-heading").hidden = !view.charts.effects.length && !view.parts.estimates;
  $("plots").hidden = !view.charts.overview.length;
  renderedViewKey = (await showCharts(view.charts)) ? key : "";
}

function showState(state) {
  streams = state.streams;
  document.title = state.store ? `${state.store} · remwatch` : "remwatch";
  $("store").textContent = state.store;
  $("unkept").hidden = Boolean(state.store);
  $("choices").hidden = !streams.length;
  showStatus(...(state.status ? STATUSES[state.status] ?? [state.status, ""] : ["no monitor running", ""]));
  setHtml("monitor", state.monitor);
  setOptions($("stream"), streams.map(({name}) => [name, name]), $("stream").value);
  const runs = streams.find(({name}) => name === $("stream").value)?.runs ?? [];
  setOptions($("run"), runs.length ? runs.map(({run, label}) => [`${run}`, label]) : [["", "none yet"]], selectedRun);
}

function showStatus(text, className) {
  if ($("status").textContent !== text) Object.assign($("status"), {textContent: text, className: `pill ${className}`});
}

// Unchanged elements are not replaced, which preserves open lists, selections and scroll positions.
function setOptions(select, options, selectedValue) {
  if (JSON.stringify(options) === select.dataset.options) return;
  select.dataset.options = JSON.stringify(options);
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === selectedValue)));
}

function setHtml(id, html) {
  if (renderedHtmlById.get(id) === html) return;
  renderedHtmlById.set(id, html);
  const openCardIds = [...$(id).querySelectorAll("article:has(details[open])")].map((card) => card.id);
  $(id).innerHTML = html;
  for (const card of openCardIds) $(card)?.querySelector("details")?.setAttribute("open", "");
}

// Return whether all charts were drawn. Drawing stops while the user drags, or once another view is requested.
async function showCharts(groups) {
  for (const [id, charts] of Object.entries(groups)) {
    while ($(id).children.length > charts.length) {
      Plotly.purge($(id).lastChild.querySelector(".chart"));
      $(id).lastChild.remove();
    }
    while ($(id).children.length < charts.length) {
      $(id).insertAdjacentHTML(
        "beforeend", '<figure class="card"><figcaption><b></b> <span></span></figcaption><div class="chart"></div></figure>');
    }
    for (const [index, chart] of charts.entries()) {
      if (isPointerDown || isRefreshRequested) return false;
      await showChart($(id).children[index], chart);
      await new Promise((resolve) => setTimeout(resolve));  // Yield to pending input events.
    }
  }
  return true;
}

async function showChart(card, {title, caption, figure}) {
  const chart = card.querySelector(".chart");
  const isNew = !chart.data;
  card.querySelector("b").textContent = title;
  card.querySelector("span").textContent = caption;
  figure.layout.xaxis.fixedrange = !figure.layout.xaxis.range;  // Only a time axis has a range, and can be zoomed.
  figure.layout.yaxis.fixedrange = true;
  figure.layout.legend.uirevision = `${$("run").value} ${title}`;
  figure.layout.width = chart.clientWidth;
  await drawChart(chart, figure, {doubleClick: false, responsive: false});
  if (!isNew) return;
  chart.on("plotly_doubleclick", () => setZoom(null));
  chart.on("plotly_relayout", (changed) => {
    const bounds = [changed["xaxis.range[0]"], changed["xaxis.range[1]"]];
    if (bounds.some((bound) => bound !== undefined)) setZoom(chart.layout.xaxis.range.map(parseAxisBound));
  });
}

// The zoom

// Plotly writes a date as "2024-03-01 12:30", and leaves out an end that is zero.
function parseAxisBound(bound) {
  if (typeof bound === "number") return bound;
  const [day, clock = "00:00"] = bound.split(/[ T]/);
  return Date.parse(`${day}T${clock.length === 2 ? `${clock}:00` : clock}Z`) / 1000;
}

function setZoom(range) {
  const coversAll = range && view && range[0] <= view.whole[0] && range[1] >= view.whole[1];
  if (range && !(range[0] < range[1])) return;
  zoom = coversAll ? null : range;
  renderedViewKey = "";
  for (const id of ["earlier", "later", "wider", "whole"]) $(id).disabled = !zoom;
  requestRefresh();
}

// Scale the visible range by `scale` and move it by `shift` times its length, within the whole period.
// Zooming in from the whole period shows its end.
function moveZoom(shift, scale) {
  const [first, last] = view.whole;
  const [begin, end] = zoom ?? view.whole;
  const length = (end - begin) * scale;
  const middle = zoom ? (begin + end) / 2 + shift * length : last;
  const start = Math.max(first, Math.min(middle - length / 2, last - length));
  setZoom([start, start + length]);
}

function zoomToIncident(card) {
  const [onset, fired] = [Number(card.dataset.onset), Number(card.dataset.fired)];
  const margin = 3 * (fired - onset) || (view.whole[1] - view.whole[0]) / 50;
  setZoom([Math.max(onset - margin, Math.min(onset, view.whole[0])), Math.min(fired + margin, Math.max(fired, view.whole[1]))]);
  $("overview").scrollIntoView({behavior: "smooth", block: "nearest"});
}

// The SQL box

async function runQuery(operation, show) {
  $("ask").disabled = $("export").disabled = true;
  try {
    await show(await postRequest(operation, {query: $("query").value}));
    $("error").hidden = true;
  } catch (error) {
    $("error").textContent = error.message;
    $("count").textContent = "";
    $("error").hidden = false;
    $("result").hidden = true;
  }
  $("ask").disabled = $("export").disabled = false;
}

async function showRows(response) {
  const {names, numeric, rows, more} = await response.json();
  const table = document.createElement("table");
  const fillRow = (row, tag, cells) => cells.forEach((text, column) => row.append(Object.assign(
    document.createElement(tag),
    {textContent: text ?? "null", className: `${numeric[column] ? "number" : ""} ${text === null ? "faint" : ""}`},
  )));
  fillRow(table.createTHead().insertRow(), "th", names);
  const body = table.createTBody();
  for (const cells of rows) fillRow(body.insertRow(), "td", cells);
  $("result").replaceChildren(table);
  $("result").hidden = false;
  $("count").textContent = more
    ? `The first ${rows.length} rows. The CSV has the rest.`
    : `${rows.length} row${rows.length === 1 ? "" : "s"}`;
}

async function downloadCsv(response) {
  const link = Object.assign(document.createElement("a"), {href: URL.createObjectURL(await response.blob()), download: "remwatch.csv"});
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Event handlers

$("stream").onchange = () => {
  selectedRun = null;
  setZoom(null);
};
$("run").onchange = () => {
  selectedRun = $("run").value;
  requestRefresh();
};
$("earlier").onclick = () => moveZoom(-0.5, 1);
$("later").onclick = () => moveZoom(0.5, 1);
$("wider").onclick = () => moveZoom(0, 3);
$("closer").onclick = () => moveZoom(0, 1 / 3);
$("whole").onclick = () => setZoom(null);
$("incidents").onclick = ({target}) => target.matches(".zoom-to") && zoomToIncident(target.closest("article"));
$("sql").onsubmit = (event) => {
  event.preventDefault();
  runQuery("rows", showRows);
};
$("export").onclick = () => runQuery("csv", downloadCsv);
$("query").onkeydown = ({key, ctrlKey, metaKey}) => {
  if (key === "Enter" && (ctrlKey || metaKey)) $("ask").click();
};
$("plots").addEventListener("pointerdown", ({target}) => isPointerDown = Boolean(target.closest(".chart")), true);
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => isPointerDown = false);
new ResizeObserver(() => {
  for (const chart of document.querySelectorAll(".js-plotly-plot")) {
    if (chart.clientWidth && chart.clientWidth !== chart.layout.width) Plotly.relayout(chart, {width: chart.clientWidth});
  }
}).observe($("plots"));
document.addEventListener("visibilitychange", requestRefresh);
addEventListener("hashchange", () => {  // a new link in the same tab
  storeToken();
  requestRefresh();
});

storeToken();
setZoom(null);
runPollLoop();
