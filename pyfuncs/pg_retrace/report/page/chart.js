// A day's profile: speed as a line, over the number of passages as bars. `bins` has a Tally for each bin.

function profileChart(bins, { freeFlow, now, label, onPick }) {
  const [width, left, top, floor, countFloor, countHeight] = [368, 26, 20, 140, 186, 28];
  const step = (width - left) / bins.length;
  const fastest = Math.max(freeFlow || 0, 10, ...bins.map((bin) => bin.kmh || 0));
  const tick = fastest > 80 ? 40 : fastest > 40 ? 20 : 10;
  const ceiling = Math.ceil(fastest / tick) * tick;
  const busiest = Math.max(1, ...bins.map((bin) => bin.count));
  const x = (bin) => left + bin * step;
  const y = (kmh) => floor - ((floor - top) * kmh) / ceiling;
  const level = (kmh, kind) => shape("line", { class: kind, x1: left, x2: width, y1: y(kmh), y2: y(kmh) });

  const chart = shape("svg", { class: "chart", viewBox: `0 0 ${width} 204`, role: "img", "aria-label": "Speed over the day" });
  chart.append(shape("text", { x: 0, y: 9 }, "km/h"), shape("text", { x: left, y: floor + 14 }, "passages"));
  for (let kmh = 0; kmh <= ceiling; kmh += tick) {
    chart.append(level(kmh, "grid"), shape("text", { x: left - 5, y: y(kmh) + 4, "text-anchor": "end" }, kmh));
  }
  for (let hour = 0; hour < 24; hour += 3) {
    chart.append(shape("text", { x: x((hour * bins.length) / 24), y: 200, "text-anchor": "middle" }, `${hour}:00`));
  }
  if (freeFlow) {
    chart.append(level(freeFlow, "free-flow"), shape("text", { x: width, y: y(freeFlow) - 4, "text-anchor": "end" }, "free flow"));
  }
  // The line breaks at a bin without data.
  const path = bins.map((bin, i) => (bin.count ? `${bins[i - 1]?.count ? "L" : "M"}${x(i + 0.5)} ${y(bin.kmh)}` : ""));
  chart.append(shape("path", { class: "speed", d: path.join("") }));
  bins.forEach((bin, i) => {
    const height = (countHeight * bin.count) / busiest;
    if (bin.count) {
      chart.append(
        shape("circle", { cx: x(i + 0.5), cy: y(bin.kmh), r: Math.min(2.5, step) }),
        shape("rect", { class: "count", x: x(i + 0.1), width: 0.8 * step, y: countFloor - height, height }),
      );
    }
    const reading = bin.count ? `${bin.kmh.toFixed(1)} km/h, ${passages(bin.count)}` : "no data";
    const target = shape(
      "rect",
      { class: i === now ? "bin now" : "bin", x: x(i), width: step, y: top, height: countFloor - top },
      shape("title", {}, `${label(i)}: ${reading}`),
    );
    target.addEventListener("click", () => onPick(i));
    chart.append(target);
  });
  return chart;
}
