// A trip on two maps that move together: as reported, and as restored.

const [REPORTED, RESTORED, REJECTED] = ["#1c2733", "#1f6fe0", "#d7263d"];
const RESTORED_FROM = { road: "restored along the roads", motion: "restored from motion" };

const isObserved = (fix) => fix.position === "observed";
const isRejected = (fix) => !isObserved(fix) && !(fix.position in RESTORED_FROM);

function showTrips({ trips, roads }) {
  byId("trips").hidden = false;
  const maps = ["before", "after"].map((id) => createMap(id).setView([0, 0], 1));
  const [before, after] = maps.map((map) => L.layerGroup().addTo(map));
  let following = false;
  maps.forEach((map, side) => {
    backdrop(roads).addTo(map);
    map.on("moveend", () => {
      if (following) return;
      following = true;
      maps[1 - side].setView(map.getCenter(), map.getZoom(), { animate: false });
      following = false;
    });
  });
  showLegend("before-legend", [[REPORTED, "reported fix"], [REJECTED, "rejected fix"]]);
  showLegend("after-legend", [[REPORTED, "reported fix"], [RESTORED, "restored fix"], [`${RESTORED}40`, "its radius"]]);

  const show = ({ fixes }) => {
    const reference = roads.length ? roads[0].steps[0] / 1e6 : fixes[0].lon;
    const at = (lon, lat) => L.latLng(lat, nearLongitude(lon, reference));
    const place = (fix) => at(fix.lon, fix.lat);
    const reportedPlace = (fix) => (isObserved(fix) ? place(fix) : at(fix.rejectedLon, fix.rejectedLat));
    drawReported(before.clearLayers(), fixes.filter((fix) => isObserved(fix) || fix.rejectedLon !== null), reportedPlace);
    drawRestored(after.clearLayers(), fixes, place);
    maps[0].fitBounds(L.latLngBounds(fixes.map(place)), { padding: [50, 50], maxZoom: 17, animate: false });
    showFigures("trip-figures", tripFigures(fixes));
  };
  const menu = byId("trip");
  menu.append(...trips.map(({ vehicle, fixes }) =>
    element("option", {}, `Vehicle ${vehicle}, ${fixes[0].time.slice(0, 16)}–${fixes.at(-1).time.slice(11, 16)}`)));
  menu.addEventListener("change", () => show(trips[menu.selectedIndex]));
  show(trips[0]);
}

function fixMarker(fix, place, fillColor, radius) {
  const verdict = isObserved(fix) ? "as reported" : RESTORED_FROM[fix.position] ?? `rejected and replaced: ${fix.position}`;
  return L.circleMarker(place, { radius, fillColor, fillOpacity: 1, stroke: false }).bindTooltip(() =>
    tooltipText(fix.time, verdict, fix.kmh !== null && `${fix.kmh} km/h`, fix.radius !== null && `radius ${fix.radius} m`));
}

function drawReported(layers, fixes, place) {
  layers.addLayer(L.polyline(fixes.map(place), { color: REPORTED, weight: 1.5, dashArray: "5 4", interactive: false }));
  for (const fix of fixes.filter(isObserved)) layers.addLayer(fixMarker(fix, place(fix), REPORTED, 3));
  for (const fix of fixes.filter(isRejected)) layers.addLayer(fixMarker(fix, place(fix), REJECTED, 4));
}

function drawRestored(layers, fixes, place) {
  const restored = fixes.filter((fix) => !isObserved(fix));
  for (const fix of restored.filter((fix) => fix.radius)) {
    layers.addLayer(L.circle(place(fix), {
      radius: fix.radius, color: RESTORED, weight: 1, opacity: 0.25, fillOpacity: 0.05, interactive: false,
    }));
  }
  layers.addLayer(L.polyline(fixes.map(place), { color: RESTORED, weight: 1.5, interactive: false }));
  for (const fix of fixes.filter(isObserved)) layers.addLayer(fixMarker(fix, place(fix), REPORTED, 3));
  for (const fix of restored) layers.addLayer(fixMarker(fix, place(fix), RESTORED, 2.5));
}

function tripFigures(fixes) {
  const observed = fixes.filter(isObserved);
  const longestGap = Math.max(0, ...observed.slice(1).map((fix, i) => fix.t - observed[i].t));
  const radii = Float64Array.from(fixes.filter((fix) => fix.radius !== null), (fix) => fix.radius).sort();
  return [
    ["Kept", whole(observed.length)],
    ["Replaced", whole(fixes.filter(isRejected).length)],
    ["Filled in", whole(fixes.filter((fix) => fix.position in RESTORED_FROM).length)],
    ["Longest gap", `${whole(longestGap)} s`],
    ...(radii.length ? [["Median radius", `${whole(radii[radii.length >> 1])} m`]] : []),
  ];
}
