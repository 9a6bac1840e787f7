async function main() {
  const packed = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  projectRoads(data.roads);
  showSummary(data);
  showCredits(data);
  const speeds = data.roads.some((road) => road.cells.length) ? new SpeedView(data) : null;
  if (data.trips.length) showTrips(data);
  return speeds;
}

// Resolves when the page is drawn.
const ready = main();
