// One section is shown at a time. The address names it, so that Back works and a link can be sent.
const sections = [...document.querySelectorAll("section")];
const chooser = document.getElementById("chooser");
const tables = new Map();

function showAddressed() {
  const target = document.getElementById(location.hash.slice(1));
  const shown = target?.closest("section") ?? sections[0];
  const wasHidden = shown.hidden;
  for (const section of sections) section.hidden = section !== shown;
  if (chooser) chooser.value = shown.id;
  const live = shown.querySelector(".live");
  if (live && !tables.has(shown)) tables.set(shown, new LiveTable(live));
  if (wasHidden) (target ?? shown).scrollIntoView();
}

addEventListener("hashchange", showAddressed);
chooser?.addEventListener("change", () => (location.hash = chooser.value));
showAddressed();

addEventListener("click", (event) => {
  const link = event.target.closest("[data-cases], [data-query]");
  if (!link) return;
  const { cases, query = "" } = link.dataset;
  const section = link.closest("section");
  tables.get(section).show(query, cases && new Set(numbers(cases)));
  link.hash = `${section.id}-rows`;
});

for (const maps of document.querySelectorAll(".maps")) {
  const select = maps.querySelector("select");
  select.onchange = () => maps.querySelectorAll(".map").forEach((map, number) => (map.hidden = number !== select.selectedIndex));
  select.onchange();
}
