// The map. A leak's marker and label are made from its row in the list, so the two always agree.
{
  const [CLOSE_ZOOM, MARKERS_APART_PX, UNDER_MARKER_PX] = [18, 34, 30];
  const map = L.map("map", { preferCanvas: true, maxZoom: 20, zoomSnap: 0.25, attributionControl: !!survey.tiles });
  const rows = [...document.querySelectorAll("tr[data-rank]")];
  const markers = new Map();
  const bounds = L.latLngBounds([]);
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  let chosenRow;

  /** A place that the whole view takes in. A survey across the date line stays in one piece. */
  function place([lat, lon], within = bounds) {
    const turns = bounds.isValid() ? Math.round((bounds.getWest() - lon) / 360) : 0;
    const latLng = L.latLng(lat, lon + 360 * turns);
    within.extend(latLng);
    return latLng;
  }

  function lines(all, style, within) {
    return L.polyline(all.map((line) => line.map((point) => place(point, within))), { ...style, interactive: false });
  }

  function showWholeSurvey() {
    showDrive(null);
    map.fitBounds(bounds, { padding: [30, 30], maxZoom: CLOSE_ZOOM, animate: false });
  }

  const copyOf = (cell) => element("div", "", ...cell.cloneNode(true).childNodes);

  function label(row) {
    const figures = [...row.querySelectorAll(".figures")].map(copyOf);
    return element("div", "", element("b", "", `Leak ${row.dataset.rank}`), ...figures);
  }

  /** A marker that would cover one of a higher rank is counted on that one, until the map is zoomed in. */
  function gatherMarkers() {
    const shown = [];
    for (const row of new Set([chosenRow ?? [], rows].flat())) {
      const marker = markers.get(row), point = map.project(marker.getLatLng());
      const host = shown.find((other) => other.point.distanceTo(point) < MARKERS_APART_PX);
      (host ?? shown[shown.push({ marker, point, covered: [] }) - 1]).covered.push(marker.getLatLng());
      marker.getElement().hidden = Boolean(host);
    }
    for (const { marker, covered } of shown) {
      marker.covered = covered;
      marker.getElement().firstChild.dataset.more = covered.length > 1 ? `+${covered.length - 1}` : "";
    }
  }

  /** The marker is put low enough for its label to fit above it, which matters on a phone held sideways. */
  function choose(row, zoom = map.getZoom()) {
    const marker = markers.get((chosenRow = row)), heightPx = map.getSize().y;
    for (const chosen of document.querySelectorAll(".chosen")) chosen.classList.remove("chosen");
    row.classList.add("chosen");
    marker.closeTooltip();
    marker.getElement().firstChild.classList.add("chosen");
    map.setView(marker.getLatLng(), zoom, { animate: false });
    gatherMarkers();
    const content = element("div", "", label(row), copyOf(row.querySelector(".place")));
    content.dataset.rank = row.dataset.rank;
    const options = { offset: [0, -10], minWidth: 240, maxHeight: heightPx - 110, autoPan: false };
    const popup = L.popup(marker.getLatLng(), { ...options, content }).openOn(map);
    const neededPx = Math.min(popup.getElement().offsetHeight + 45, heightPx - UNDER_MARKER_PX);
    map.panBy([0, Math.min(heightPx / 2 - neededPx, 0)], { animate: false });
    map.getContainer().scrollIntoView({ block: "nearest" });
  }

  function showLeak(rank) {
    const row = rows.find((each) => +each.dataset.rank === rank);
    if (row) choose(row, Math.max(map.getZoom(), CLOSE_ZOOM - 1));
  }

  function showDrive(drive) {
    const route = Object.values(drive?.route ?? {}).flat();
    chosenDrive.setLatLngs(route.map((line) => line.map((point) => place(point)))).bringToBack();
    document.getElementById("drive-key").hidden = !route.length;
    if (!route.length) return;
    map.getContainer().scrollIntoView({ block: "nearest" });
    map.closePopup().fitBounds(chosenDrive.getBounds(), { padding: [30, 30], maxZoom: CLOSE_ZOOM, animate: false });
  }

  // The user's roads may be a whole city's, so the view does not take them in. Gas is drawn last, over every quiet pass.
  const { coverage } = survey, elsewhere = L.latLngBounds([]);
  const chosenDrive = lines([], { color: colour("drive"), weight: 13, opacity: 0.7 });
  const layers = [
    chosenDrive,
    lines(coverage.district, { color: colour("ink"), weight: 1.5, dashArray: "8 6" }, elsewhere),
    lines(coverage.none, { color: colour("none"), weight: 1.5 }, elsewhere),
    lines(coverage.blind, { color: colour("blind"), weight: 3, dashArray: "1 6" }),
    lines(coverage.one, { color: colour("one"), weight: 2.5 }),
    lines(coverage["two or more"], { color: colour("two"), weight: 4 }),
    ...["medium", "high"].map((level) =>
      lines(survey.drives.flatMap(({ route }) => route[level]), { color: colour(level), weight: 5 }),
    ),
    ...survey.areas.map(([position, ppm]) =>
      L.circle(place(position), { radius: 80, color: colour("medium"), weight: 1 }).bindTooltip(`An area source, ${ppm} ppm`),
    ),
  ];

  for (const [ppm, position, level, rank, when] of survey.plumes) {
    const style = { radius: 4.5, weight: 1, color: "white", fillColor: survey.colours[level], fillOpacity: 1 };
    const reading = [`${ppm.toFixed(2)} ppm`, when].filter(Boolean).join(" at ");
    const text = () => element("div", "", `A plume of leak ${rank}`, element("small", "", reading));
    layers.push(L.circleMarker(place(position), style).bindTooltip(text).on("click", () => showLeak(rank)));
  }

  for (const row of rows) {
    const { rank, kind, lat, lon } = row.dataset;
    const icon = L.divIcon({ html: element("span", `rank ${kind}`, rank), className: "", iconSize: [0, 0] });
    const marker = L.marker(place([+lat, +lon]), { icon });
    markers.set(row, marker.bindTooltip(() => label(row), { offset: [14, 0] }));
    marker.on("click", () => choose(row, marker.covered.length > 1 ? Math.max(map.getZoom(), CLOSE_ZOOM - 1) : undefined));
    row.addEventListener("click", ({ target }) => target.closest(".position, .actions > *") || showLeak(+rank));
  }

  showWholeSurvey();
  const attribution = "© OpenStreetMap contributors, © CARTO";
  if (survey.tiles) L.tileLayer(survey.tiles, { maxZoom: 20, attribution }).addTo(map);
  L.layerGroup([...layers, ...markers.values()]).addTo(map);
  gatherMarkers();
  map.on("zoomend", gatherMarkers);
  hear("leak", showLeak);
  hear("drive", showDrive);
  L.control.scale().addTo(map);

  const wholeSurvey = Object.assign(element("a", "whole-survey", "Whole survey"), { href: "#", role: "button" });
  L.DomEvent.disableClickPropagation(wholeSurvey).on(wholeSurvey, "click", (event) => {
    event.preventDefault();
    map.closePopup();
    showWholeSurvey();
  });
  Object.assign(L.control(), { onAdd: () => element("div", "leaflet-bar", wholeSurvey) }).addTo(map);

  matchMedia("print").addEventListener("change", () => {
    map.closePopup().invalidateSize();
    showWholeSurvey();
  });

  // The position is selected too, for a browser that keeps its clipboard from a local file.
  document.addEventListener("click", async ({ target }) => {
    if (!target.matches(".copy")) return;
    const position = target.parentElement.previousElementSibling;
    getSelection().selectAllChildren(position);
    try {
      await navigator.clipboard.writeText(position.textContent);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 2000);
  });
}
