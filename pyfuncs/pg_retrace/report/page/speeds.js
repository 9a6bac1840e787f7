// The map of speeds, with its controls, the daily profile and the ranking of streets.

const DAYS = [
  ["Weekdays", [0, 1, 2, 3, 4]],
  ["Weekend", [5, 6]],
  ...["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"].map((name, day) => [name, [day]]),
];
// Red to blue, which people with a red-green weakness can tell apart.
const SLOW_TO_FAST = ["#a50f26", "#e8552f", "#f4b13e", "#7fbfd6", "#3f86c0", "#283c8f"];
const FEW_TO_MANY = ["#cfc5e8", "#ab9bd6", "#8a6fc0", "#6d45a6", "#521f87", "#30075a"];
const HIGHLIGHT = { colour: "#8be28b", width: 1, halo: 9 };
const CELL = 4; // integers: the bin of the week, the count, and speed and time in tenths

// A sum of cells.
class Tally {
  count = 0;
  metres = 0;
  seconds = 0;
  freeFlowSeconds = 0;

  // Adds the cell that begins at `road.cells[i]`.
  add(road, i) {
    const count = road.cells[i + 1], kmh = road.cells[i + 2] / 10, seconds = road.cells[i + 3] / 10;
    const metres = (kmh / 3.6) * seconds;
    this.count += count;
    this.metres += metres;
    this.seconds += seconds;
    this.freeFlowSeconds += road.freeFlow ? metres / (road.freeFlow / 3.6) : seconds;
  }

  static ofNow(roads) {
    const total = new Tally();
    for (const { now } of roads) {
      total.count += now.count;
      total.metres += now.metres;
      total.seconds += now.seconds;
      total.freeFlowSeconds += now.freeFlowSeconds;
    }
    return total;
  }

  get kmh() { return (3.6 * this.metres) / this.seconds; }
  get freeFlow() { return (3.6 * this.metres) / this.freeFlowSeconds; }
  get lostSeconds() { return this.seconds - this.freeFlowSeconds; }
}

// Five round, even steps that spread the network's speeds over the colours. They stay fixed as the time changes.
function speedBreaks(roads) {
  const speeds = Float64Array.from(roads.filter((road) => road.freeFlow), (road) => road.freeFlow).sort();
  const fast = speeds[Math.floor(0.9 * speeds.length)];
  const [first, step] = fast > 85 ? [20, 20] : fast > 50 ? [10, 10] : fast > 35 ? [15, 5] : [10, 5];
  return [0, 1, 2, 3, 4].map((n) => first + n * step);
}

function measuresFor(roads) {
  const measure = (name, unit, colours, breaks, value) =>
    ({ name, unit, breaks, value, pens: colours.map((colour) => ({ colour, width: 1 })) });
  return [
    measure("Speed", "km/h", SLOW_TO_FAST, speedBreaks(roads), (tally) => tally.kmh),
    measure("Congestion", "% of free flow", SLOW_TO_FAST, [40, 55, 70, 80, 90], (tally) => (100 * tally.freeFlowSeconds) / tally.seconds),
    measure("Coverage", "passages", FEW_TO_MANY, [2, 5, 20, 50, 200], (tally) => tally.count),
  ];
}

class SpeedView {
  constructor({ roads, binMinutes }) {
    Object.assign(this, { roads, binMinutes, bins: 1440 / binMinutes, measures: measuresFor(roads), subject: null });
    this.driven = roads.filter((road) => road.cells.length);
    this.measure = this.measures[0];
    this.profiles = new Map(DAYS.map(([, days]) => [days, this.profile(this.driven, days)]));
    [this.daysName, this.days] = DAYS.find(([, days]) => this.hasData(days));
    this.bin = this.peak();
    byId("speeds").hidden = false;
    this.addControls();
    this.addMap();
    this.show();
  }

  hasData(days) {
    return this.profiles.get(days).some((bin) => bin.count);
  }

  // The bin in which the fleet lost the most time.
  peak() {
    const lost = this.profiles.get(this.days).map((bin) => (bin.count ? bin.lostSeconds : -Infinity));
    return lost.indexOf(Math.max(...lost));
  }

  profile(roads, days) {
    const bins = Array.from({ length: this.bins }, () => new Tally());
    for (const road of roads) {
      for (let i = 0; i < road.cells.length; i += CELL) {
        if (days.includes(Math.floor(road.cells[i] / this.bins))) bins[road.cells[i] % this.bins].add(road, i);
      }
    }
    return bins;
  }

  // Gives each road its tally at the chosen time, as `now`.
  tallyNow() {
    const chosen = new Uint8Array(7 * this.bins).map((_, slot) =>
      this.days.includes(Math.floor(slot / this.bins)) && (this.bin === null || slot % this.bins === this.bin));
    for (const road of this.roads) {
      road.now = new Tally();
      for (let i = 0; i < road.cells.length; i += CELL) if (chosen[road.cells[i]]) road.now.add(road, i);
    }
  }

  binLabel(bin) {
    const clock = (minutes) => [Math.floor(minutes / 60), minutes % 60].map((part) => String(part).padStart(2, "0")).join(":");
    return bin === null ? "all day" : `${clock(bin * this.binMinutes)}–${clock((bin + 1) * this.binMinutes)}`;
  }

  // A drag of the slider sends more events than there are frames.
  change(state) {
    Object.assign(this, state);
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.show());
  }

  addControls() {
    const button = (name, state) => {
      const node = element("button", {}, name);
      node.addEventListener("click", () => this.change(state));
      return node;
    };
    byId("days").append(...DAYS.map(([daysName, days]) => Object.assign(button(daysName, { daysName, days }), { disabled: !this.hasData(days) })));
    byId("measures").append(...this.measures.map((measure) => button(measure.name, { measure })));
    const [time, allDay] = [byId("time"), byId("all-day")];
    time.max = this.bins - 1;
    time.addEventListener("input", () => this.change({ bin: time.valueAsNumber }));
    allDay.addEventListener("change", () => this.change({ bin: allDay.checked ? null : time.valueAsNumber }));
    byId("clear").addEventListener("click", () => this.change({ subject: null }));
  }

  addMap() {
    const map = (this.map = createMap("speed-map").fitBounds(boundsOf(this.driven), { paddingTopLeft: [12, 12], paddingBottomRight: [12, 46] }));
    // The slowest roads are painted last, on top.
    const [speed, congestion, coverage] = this.measures.map((measure) => measure.pens);
    const pens = [HIGHLIGHT, ...[...speed, ...congestion].reverse(), ...coverage];
    backdrop(this.roads).addTo(map);
    this.layer = new RoadLayer(this.roads, pens, (road) => road.pens ?? []).addTo(map);

    const tooltip = L.tooltip({ direction: "top", offset: [0, -6] });
    map.on("mouseout", () => tooltip.remove());
    map.on("mousemove", ({ latlng }) => {
      const road = this.layer.roadAt(map, latlng);
      map.getContainer().style.cursor = road ? "pointer" : "";
      if (!road) return tooltip.remove();
      const { count, kmh } = road.now;
      const reading = count ? `${whole(kmh)} km/h, ${passages(count)}` : "No data at this time";
      tooltip.setLatLng(latlng).setContent(tooltipText(roadTitle(road), reading)).addTo(map);
    });
    map.on("click", ({ latlng }) => {
      const road = this.layer.roadAt(map, latlng);
      const note = road && [`Road ${road.id}`, road.class, `${whole(road.metres)} m`, road.limit && `limit ${whole(road.limit)} km/h`];
      this.change({ subject: road && { title: roadTitle(road), note: note.filter(Boolean).join(" · "), roads: new Set([road]) } });
    });
  }

  show() {
    const press = (id, name) => [...byId(id).children].forEach((node) => node.setAttribute("aria-pressed", node.textContent === name));
    press("days", this.daysName);
    press("measures", this.measure.name);
    byId("all-day").checked = this.bin === null;
    if (this.bin !== null) byId("time").value = this.bin;
    byId("time-label").textContent = this.binLabel(this.bin);
    this.tallyNow();
    this.showMap();
    this.showSubject();
    this.showRanking();
  }

  showMap() {
    const { unit, breaks, pens, value } = this.measure;
    for (const road of this.roads) {
      road.pens = road.now.count ? [pens[breaks.filter((limit) => value(road.now) >= limit).length]] : [];
    }
    for (const road of this.subject?.roads ?? []) road.pens.push(HIGHLIGHT);
    this.layer.repaint();
    const range = (i) => (i === 0 ? `< ${breaks[0]}` : i === breaks.length ? `≥ ${breaks[i - 1]}` : `${breaks[i - 1]}–${breaks[i]}`);
    showLegend("speed-legend", [[null, unit], ...pens.map((pen, i) => [pen.colour, range(i)]), [BACKDROP.colour, "no data"]]);
  }

  showSubject() {
    const { subject } = this;
    const tally = Tally.ofNow(subject?.roads ?? this.driven);
    byId("subject").textContent = subject?.title ?? "All roads";
    byId("subject-note").textContent = subject?.note ?? "Click a road to see its own day.";
    byId("clear").hidden = !subject;
    const speed = (kmh) => (kmh >= 0 ? `${kmh.toFixed(1)} km/h` : "no data");
    showFigures("subject-figures", [
      [`${this.daysName}, ${this.binLabel(this.bin)}`, speed(tally.kmh)],
      ["Free flow", speed(tally.freeFlow)],
      ["Passages", whole(tally.count)],
    ]);
    const bins = subject ? this.profile(subject.roads, this.days) : this.profiles.get(this.days);
    byId("profile").replaceChildren(profileChart(bins, {
      freeFlow: tally.freeFlow, now: this.bin, label: (bin) => this.binLabel(bin), onPick: (bin) => this.change({ bin }),
    }));
  }

  showRanking() {
    this.streets ??= streetsOf(this.driven);
    const ranked = this.streets
      .map((street) => ({ street, tally: Tally.ofNow(street.roads) }))
      .filter(({ tally }) => tally.lostSeconds >= 3)
      .sort((a, b) => b.tally.lostSeconds - a.tally.lostSeconds);
    byId("ranking-note").textContent = ranked.length
      ? "Against free flow, summed over the passages."
      : "No street is slower than free flow at the chosen time.";
    byId("ranking").replaceChildren(...ranked.slice(0, 7).map(({ street, tally }) => {
      const name = element("button", {}, street.title);
      name.addEventListener("click", () => {
        this.map.fitBounds(boundsOf([...street.roads]), { padding: [60, 60], maxZoom: 16 });
        this.change({ subject: street });
      });
      const minutes = tally.lostSeconds / 60;
      const figures = [whole(tally.kmh), whole(tally.freeFlow), minutes < 10 ? minutes.toFixed(1) : whole(minutes)];
      return element("tr", {}, element("td", {}, name), ...figures.map(numberCell));
    }));
  }
}

const roadTitle = (road) => `${road.name ?? `Road ${road.id}`}, ${road.direction}`;

// The roads of one name are a street. A road without a name stands alone.
function streetsOf(roads) {
  const streets = new Map();
  for (const road of roads) {
    const key = road.name ?? road;
    if (!streets.has(key)) {
      const note = road.name === null ? "A road without a name." : "All driven roads of this name, in every direction.";
      streets.set(key, { title: road.name ?? roadTitle(road), note, roads: new Set() });
    }
    streets.get(key).roads.add(road);
  }
  return [...streets.values()];
}
