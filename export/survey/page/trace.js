// One drive's CH4 on a plain axis, above a lane for each kind of fault and mark.
{
  const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [280, 48, 12, 26, 26];
  const TIME_STEPS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
  const [NEAR_PX, MIN_DRAG_PX] = [6, 12];
  const ids = ["chart", "lanes", "drive", "whole-drive", "tip"];
  const [chart, lanes, choice, wholeDrive, tip] = ids.map((id) => document.getElementById(id));
  let drive, from, to, cursor, dragStartPx, drawnPx;

  const width = () => drawnPx - LEFT - RIGHT;
  const x = (seconds) => LEFT + (width() * (seconds - from)) / (to - from);
  const secondsAt = (px) => from + ((to - from) * (px - LEFT)) / width();
  const clamp = (value, least, most) => Math.max(Math.min(value, most), least);
  const pointerPx = (event) => clamp(event.clientX - chart.getBoundingClientRect().left, LEFT, LEFT + width());
  const inView = (seconds) => from <= seconds && seconds <= to;
  const overlapsView = ([first, last]) => last >= from && first <= to;

  function shape(tag, attributes, ...children) {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  }

  function multiples(step, low, high) {
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
  }

  function timeText(seconds, length = 8) {
    if (drive.start_s === null) return `${Math.round(seconds)} s`;
    return new Date(Math.round(drive.start_s + seconds) * 1000).toISOString().slice(11, 11 + length);
  }

  function showTip(lines, left, top) {
    tip.replaceChildren(...lines.map((line) => element("div", "", line)));
    tip.hidden = false;
    const farthest = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${clamp(left - tip.offsetWidth / 2, 8, farthest)}px`;
    tip.style.top = `${scrollY + top - tip.offsetHeight - 10}px`;
  }

  function drawChart() {
    const shown = [...drive.ch4_ppm, ...drive.background_ppm].filter(
      (ppm, index) => ppm !== null && inView(drive.time_s[index % drive.time_s.length]),
    );
    const [least, most] = shown.length ? [Math.min(...shown), Math.max(...shown)] : [2, 2];
    const rough = Math.max(most - least, 0.2) / 5;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((digit) => digit * decade >= rough);
    const [low, high] = [Math.floor(least / step) * step, (Math.floor(most / step) + 1) * step];
    const y = (ppm) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * (ppm - low)) / (high - low);
    const line = (values) => values.map((ppm, index) => {
      const joined = index > 0 && values[index - 1] !== null && inView(drive.time_s[index - 1]);
      const point = `${x(drive.time_s[index]).toFixed(1)} ${y(ppm).toFixed(1)}`;
      return ppm === null || !inView(drive.time_s[index]) ? "" : joined ? `L${point}` : `M${point}h0`;
    }).join("");

    const roomS = ((to - from) * 80) / width();
    const stepS = TIME_STEPS_S.find((size) => size >= roomS) ?? roomS;
    const startS = drive.start_s ?? 0;
    const timeLabel = (seconds) =>
      shape("text", { x: x(seconds), y: HEIGHT - 8, "text-anchor": "middle" }, timeText(seconds, stepS < 60 ? 8 : 5));
    cursor = shape("rect", { class: "cursor", y: TOP, height: HEIGHT - TOP - BOTTOM });
    chart.replaceChildren(shape("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": drive.name },
      shape("text", { x: 0, y: 12 }, "CH4, ppm"),
      shape("text", { x: LEFT + width(), y: 12, "text-anchor": "end" }, drive.start_s === null ? "" : "Times are UTC"),
      ...multiples(step, low - step / 2, high + step / 2).flatMap((ppm) => [
        shape("line", { class: "grid", x1: LEFT, x2: LEFT + width(), y1: y(ppm), y2: y(ppm) }),
        shape("text", { class: "ppm", x: LEFT - 6, y: y(ppm) + 4, "text-anchor": "end" }, +ppm.toPrecision(6)),
      ]),
      ...multiples(stepS, startS + from, startS + to - roomS / 6).map((time) => timeLabel(time - startS)),
      shape("path", { class: "ch4", d: line(drive.ch4_ppm) }),
      shape("path", { class: "background", d: line(drive.background_ppm) }),
      ...drive.plumes.filter(([seconds]) => inView(seconds)).map(([seconds, ppm, level, rank]) =>
        shape("circle", { cx: x(seconds), cy: y(ppm), r: 4, fill: survey.colours[level], "data-rank": rank ?? "" }),
      ),
      cursor,
    ));
  }

  function spanButton([start, end, lines]) {
    const button = Object.assign(element("button", ""), { ariaLabel: lines.join(". ") });
    const [left, right] = [Math.max(start, from), Math.min(end, to)].map(x);
    Object.assign(button.style, { left: `${left - LEFT}px`, width: `${right - left + 8}px` });
    button.onpointerenter = button.onfocus = button.onclick = () => {
      const box = button.getBoundingClientRect();
      showTip(lines, box.left + box.width / 2, box.top);
    };
    button.onmouseleave = button.onblur = () => (tip.hidden = true);
    return button;
  }

  function show(start, end) {
    [from, to, drive] = [start, Math.max(end, start + 1), survey.drives[choice.selectedIndex]];
    drawnPx = chart.clientWidth;
    wholeDrive.hidden = from <= 0 && to >= drive.length_s;
    tip.hidden = true;
    drawChart();
    lanes.replaceChildren(...drive.lanes.flatMap(({ name, is_fault, spans }) => [
      element("small", "", name),
      element("div", is_fault ? "lane fault" : "lane", ...spans.filter(overlapsView).map(spanButton)),
    ]));
  }

  /** The highest reading near the pointer, or else the nearest one: a plume is too thin to hit. */
  function readOut(event) {
    const [pointed, nearS] = [secondsAt(pointerPx(event)), secondsAt(LEFT + NEAR_PX) - from];
    const away = (index) => Math.max(Math.abs(drive.time_s[index] - pointed), nearS);
    const [best] = [...drive.time_s.keys()]
      .filter((index) => drive.ch4_ppm[index] !== null && inView(drive.time_s[index]))
      .sort((one, other) => away(one) - away(other) || drive.ch4_ppm[other] - drive.ch4_ppm[one]);
    if (best === undefined) return;
    const [seconds, ppm, background] = [drive.time_s[best], drive.ch4_ppm[best], drive.background_ppm[best]];
    markBetween(x(seconds) - 1, x(seconds) + 1);
    const lines = [`${ppm.toFixed(2)} ppm at ${timeText(seconds)}`, `Background ${background.toFixed(2)} ppm`];
    if (rankAt(event)) lines.push(`A plume of leak ${rankAt(event)}`);
    showTip(lines, event.clientX, event.clientY);
  }

  /** The rank of the leak whose dot is nearest to the pointer, if one is within a finger's reach. */
  function rankAt({ clientX, clientY }) {
    const awayPx = (box) => Math.hypot(box.x + box.width / 2 - clientX, box.y + box.height / 2 - clientY);
    const dots = [...chart.querySelectorAll("circle")].map((dot) => [awayPx(dot.getBoundingClientRect()), +dot.dataset.rank]);
    return dots.filter(([px]) => px < 3 * NEAR_PX).sort(([one], [other]) => one - other)[0]?.[1];
  }

  /** Show a minute on each side of the leak's highest plume. */
  function showLeak(rank) {
    const plumes = survey.drives.flatMap((each, index) => each.plumes.map((plume) => [index, ...plume]));
    const [[index, seconds]] = plumes.filter((plume) => plume[4] === rank).sort((one, other) => other[2] - one[2]);
    choice.selectedIndex = index;
    show(Math.max(seconds - 60, 0), Math.min(seconds + 60, survey.drives[index].length_s));
    chart.querySelectorAll(`[data-rank="${rank}"]`).forEach((dot) => dot.setAttribute("r", 7));
    chart.scrollIntoView({ block: "center" });
  }

  function markBetween(onePx, otherPx) {
    cursor.setAttribute("x", Math.min(onePx, otherPx));
    cursor.setAttribute("width", Math.abs(onePx - otherPx));
  }

  const isDrag = (event) => Math.abs(pointerPx(event) - dragStartPx) > MIN_DRAG_PX;
  chart.onpointerdown = (event) => {
    dragStartPx = pointerPx(event);
    chart.setPointerCapture(event.pointerId);
    readOut(event);
  };
  chart.onpointermove = (event) => (isDrag(event) ? markBetween(dragStartPx, pointerPx(event)) : readOut(event));
  chart.onpointerup = (event) => {
    if (isDrag(event)) show(...[dragStartPx, pointerPx(event)].sort((one, other) => one - other).map(secondsAt));
    else if (rankAt(event)) tell("leak", rankAt(event));
    dragStartPx = undefined;
  };
  chart.onmouseleave = chart.onpointercancel = () => {
    [dragStartPx, tip.hidden] = [undefined, true];
    markBetween(0, 0);
  };

  wholeDrive.onclick = () => show(0, survey.drives[choice.selectedIndex].length_s);
  choice.onchange = () => {
    wholeDrive.onclick();
    tell("drive", drive);
  };
  wholeDrive.onclick();
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".to-trace")) showLeak(+target.closest("[data-rank]").dataset.rank);
  });
  new ResizeObserver(() => chart.clientWidth && chart.clientWidth !== drawnPx && show(from, to)).observe(chart);
}
