// The roads, painted on canvas tiles. Panning only moves the tiles, which keeps a whole city smooth.

const BACKDROP = { colour: "#d9dee5", width: 0.65 };

// Gives each road its `line` (x, y, x, y... in pixels at zoom 0), its `box` and its `direction`.
function projectRoads(roads) {
  for (const road of roads) {
    let [lon, lat] = [0, 0];
    road.line = [];
    road.box = L.bounds([]);
    for (let i = 0; i < road.steps.length; i += 2) {
      lon += road.steps[i];
      lat += road.steps[i + 1];
      const point = L.CRS.EPSG3857.latLngToPoint(L.latLng(lat / 1e6, nearLongitude(lon / 1e6, roads[0].steps[0] / 1e6)), 0);
      road.line.push(point.x, point.y);
      road.box.extend(point);
    }
    const [east, south] = [road.line.at(-2) - road.line[0], road.line.at(-1) - road.line[1]];
    road.direction = Math.abs(east) > Math.abs(south) ? (east > 0 ? "eastbound" : "westbound") : south > 0 ? "southbound" : "northbound";
  }
}

function boundsOf(roads) {
  const box = L.bounds(roads.flatMap((road) => [road.box.min, road.box.max]));
  return L.latLngBounds([box.min, box.max].map((corner) => L.CRS.EPSG3857.pointToLatLng(corner, 0)));
}

const touches = ({ box }, low, high) => box.max.x >= low.x && box.min.x <= high.x && box.max.y >= low.y && box.min.y <= high.y;
const strokeWidth = (zoom) => Math.min(7, Math.max(1, 1.5 ** (zoom - 11.5)));

// Calls `visit` with the ends of each of the road's straight pieces, in pixels, moved to the right of the centre line.
function eachPiece({ line }, zoom, visit) {
  const [scale, offset] = [2 ** zoom, 0.6 * strokeWidth(zoom)];
  for (let i = 0; i + 2 < line.length; i += 2) {
    const x1 = line[i] * scale, y1 = line[i + 1] * scale, x2 = line[i + 2] * scale, y2 = line[i + 3] * scale;
    const share = offset / Math.hypot(x2 - x1, y2 - y1);
    const dx = (y1 - y2) * share, dy = (x2 - x1) * share;
    if (share < Infinity) visit(x1 + dx, y1 + dy, x2 + dx, y2 + dy);
  }
}

const RoadLayer = L.GridLayer.extend({
  options: { tileSize: 512, updateWhenZooming: false },

  // `pens` are in the order of painting. `pensOf(road)` lists those that draw a road.
  initialize(roads, pens, pensOf) {
    Object.assign(this, { roads, pens, pensOf, painters: new Map() });
    this.on("tileunload", ({ tile }) => this.painters.delete(tile));
  },

  createTile({ x, y, z }) {
    const [size, density] = [this.options.tileSize, window.devicePixelRatio];
    const tile = element("canvas", { width: Math.round(size * density), height: Math.round(size * density) });
    const corner = L.point(x * size, y * size);
    const [low, high] = [-20, size + 20].map((margin) => corner.add([margin, margin]).divideBy(2 ** z));
    const roads = this.roads.filter((road) => touches(road, low, high));
    // In software, which is as quick for short strokes and does not depend on the graphics driver.
    const context = tile.getContext("2d", { willReadFrequently: true });
    context.scale(tile.width / size, tile.width / size);
    context.lineJoin = "bevel";
    const paint = () => {
      const groups = new Map(this.pens.map((pen) => [pen, []]));
      for (const road of roads) for (const pen of this.pensOf(road)) groups.get(pen).push(road);
      context.clearRect(0, 0, size, size);
      for (const [pen, group] of groups) {
        context.strokeStyle = pen.colour;
        context.lineWidth = pen.width * strokeWidth(z) + (pen.halo ?? 0);
        for (const road of group) {
          let pieces = 0;
          context.beginPath();
          eachPiece(road, z, (x1, y1, x2, y2) => {
            if (!pieces++) context.moveTo(x1 - corner.x, y1 - corner.y);
            context.lineTo(x2 - corner.x, y2 - corner.y);
          });
          context.stroke();
        }
      }
    };
    this.painters.set(tile, paint);
    paint();
    return tile;
  },

  repaint() {
    this.painters.forEach((paint) => paint());
  },

  // The nearest road within a few pixels, as it is drawn.
  roadAt(map, latlng) {
    const zoom = map.getZoom();
    const point = map.project(latlng);
    const [low, high] = [-15, 15].map((margin) => point.add([margin, margin]).divideBy(2 ** zoom));
    let [nearest, least] = [null, 10];
    for (const road of this.roads.filter((road) => touches(road, low, high))) {
      eachPiece(road, zoom, (x1, y1, x2, y2) => {
        const distance = L.LineUtil.pointToSegmentDistance(point, L.point(x1, y1), L.point(x2, y2));
        if (distance < least) [nearest, least] = [road, distance];
      });
    }
    return nearest;
  },
});

const backdrop = (roads) => new RoadLayer(roads, [BACKDROP], () => [BACKDROP]);
