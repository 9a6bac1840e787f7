"use strict";
// What every part of the page uses. Strings only ever become text nodes, so no name can become markup.

const byId = (id) => document.getElementById(id);
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (share) => (share > 0 && share < 0.0005 ? "< 0.1 %" : `${(100 * share).toFixed(1)} %`);
const passages = (count) => `${whole(count)} ${count === 1 ? "passage" : "passages"}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const numberCell = (text) => element("td", { class: "number" }, text);

// Leaflet takes a string for HTML, so it is given a node.
const tooltipText = (...lines) => element("span", {}, lines.filter(Boolean).join("\n"));

function showFigures(id, figures) {
  byId(id).replaceChildren(
    ...figures.map(([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value))),
  );
}

function showLegend(id, entries) {
  byId(id).replaceChildren(
    ...entries.map(([colour, label]) =>
      element("span", {}, ...(colour ? [element("i", { style: `background: ${colour}` })] : []), label),
    ),
  );
}

// The same meridian, on the copy of the world that is nearest to `reference`.
const nearLongitude = (lon, reference) => lon + 360 * Math.round((reference - lon) / 360);

function createMap(id) {
  const map = L.map(id, {
    attributionControl: false, preferCanvas: true, scrollWheelZoom: false, fadeAnimation: false, zoomSnap: 0.25, maxZoom: 19,
  });
  L.control.scale({ imperial: false, position: "bottomright" }).addTo(map);
  // The wheel scrolls the page until the map is clicked.
  map.on("focus", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());
  return map;
}
