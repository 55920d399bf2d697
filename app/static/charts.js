// Draws the figures of charts.py, in reports and on the dashboard.
"use strict";

async function drawChart(chart, figure, config) {
  const isNew = !chart.data;
  // On a touch screen, dragging scrolls the page and does not zoom.
  const layout = {...figure.layout, dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom"};
  const getHeightWithLegend = () => figure.layout.height + (chart.querySelector(".legend .bg")?.height.baseVal.value ?? 0);
  layout.height = getHeightWithLegend();
  chart.style.height = `${layout.height}px`;
  await Plotly.react(chart, figure.data, layout, {responsive: true, displayModeBar: false, showTips: false, ...config});
  if (getHeightWithLegend() !== layout.height) {  // On a narrow page, the legend wraps and would cover the plot.
    chart.style.height = `${getHeightWithLegend()}px`;
    await Plotly.relayout(chart, {height: getHeightWithLegend()});
  }
  if (isNew) chart.on("plotly_click", ({points}) => points.filter(isBadge).forEach(showIncident));
}

function isBadge(point) {
  return point.data.name === "incidents" && point.data.hoverinfo === "text";
}

function showIncident(badge) {
  const card = document.getElementById(`incident-${badge.customdata}`);
  card?.scrollIntoView({behavior: "smooth", block: "nearest"});
  card?.animate({boxShadow: ["0 0 0 4px #d55e00 inset", "0 0 0 4px transparent inset"]}, 2500);
}
