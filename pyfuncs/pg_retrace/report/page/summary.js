// The figures at the top, and the account of the fixes at the bottom.

const MEANINGS = {
  learned: "Sound, and matched to a road",
  parked: "The vehicle was parked",
  off_road: "Not on a mapped road",
  missing: "No position",
  invalid: "A position that is no place on the earth",
  null_island: "At longitude 0, latitude 0",
  duplicate: "Repeats the time of another fix",
  spike: "A jump that no vehicle could make",
  inaccurate: "Too coarse to use, as from a phone mast or a cold start",
  frozen: "The receiver kept repeating one position",
  wrong_unit: "The position was used, but the speed is not in km/h",
  rollover: "Dated 1,024 weeks off",
  wrong_date: "Dated a day off",
  no_time: "No usable time",
  no_vehicle: "No vehicle id",
  single_fix: "The only fix of its trip",
  map_offset: "The whole trip lies beside the roads, as in another datum",
  no_roads: "There were no roads to match it to",
};

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

function showSummary({ roads, quality, fleet, firstDate, lastDate, timezone }) {
  const dates = firstDate ? `${firstDate} to ${lastDate}` : "No road speeds have been learned";
  byId("period").textContent = `${dates} · times are in ${timezone}`;
  const networkMetres = sum(roads, (road) => road.metres);
  const drivenMetres = sum(roads, (road) => (road.cells.length ? road.metres : 0));
  showFigures("totals", [
    ["Fixes", whole(sum(quality, (row) => row.fixes))],
    ...(fleet ? [["Vehicles", whole(fleet.vehicles)], ["Trips", whole(fleet.trips)], ["Driven", `${whole(fleet.metres / 1000)} km`]] : []),
    ...(networkMetres ? [[`Covered, of ${whole(networkMetres / 1000)} km`, percent(drivenMetres / networkMetres)]] : []),
  ]);

  byId("quality").hidden = !quality.length;
  byId("verdicts").append(...quality.map(({ source, reason, fixes, share }, i) => element(
    "tr", {},
    ...[source === quality[i - 1]?.source ? "" : source, reason, MEANINGS[reason] ?? ""].map((text) => element("td", {}, text)),
    numberCell(whole(fixes)),
    numberCell(percent(share)),
    element("td", {}, element("div", { class: reason === "learned" ? "share learned" : "share", style: `width: ${100 * share}%` })),
  )));
}

function showCredits({ madeOn, fromOsm }) {
  byId("made").textContent = `Made on ${madeOn} by pg-retrace, with Leaflet.`
    + (fromOsm ? " Roads from OpenStreetMap are © OpenStreetMap contributors, under the ODbL." : "");
}
