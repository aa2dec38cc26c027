// The episodes, filtered and a screenful at a time. A record is unpacked only when it is opened.

const AT_ONCE = 30;
const SCORES = ["error", "z", "EIG", "regret"];
const index = JSON.parse(document.getElementById("index").textContent);
const episodes = index.episodes.map(([row, problem, seed, outcome, scores, file, address]) => {
  const [env, agent] = index.rows[row];
  return { env, agent, problem, seed, outcome, scores, file, address };
});

async function unpacked([parcel, start, end]) {
  const packed = atob(document.querySelectorAll(".parcel")[parcel].textContent);
  const stream = new Blob([Uint8Array.from(packed, (letter) => letter.charCodeAt(0))]).stream();
  const bytes = await new Response(stream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return new TextDecoder().decode(bytes.slice(start, end));
}

function entry(episode) {
  const { env, agent, problem, seed, outcome, scores, file, address } = episode;
  const score = (value, place) => value !== null && el("span", el("span.soft", `${SCORES[place]} `), number(Number(value), 3));
  const summary = [
    el("span.name", el("strong", agent), ` ${env} ${problem ?? ""}`, el("span.soft", ` seed ${seed}`)),
    el("span.scores", scores.map(score), outcome !== "finished" && el(`span.badge.${outcome}`, outcome)),
  ];
  const content = async () => el("div.opened", address
    ? episodeView(await unpacked(address), file)
    : el("p.soft", "This record is not in the page. To see it, give ", el("code", `boxlab report ${file}`), " in its folder."));
  return fold(summary, content, "details.episode");
}

function more(found, from) {
  const left = found.length - from - AT_ONCE;
  const button = left > 0 && el("button", `Show more (${left.toLocaleString("en")} left)`);
  if (button) button.addEventListener("click", () => button.replaceWith(el("div", more(found, from + AT_ONCE))));
  return [found.slice(from, from + AT_ONCE).map(entry), button];
}

function filter(key) {
  const values = [...new Set(episodes.map((episode) => episode[key]))].filter((value) => value !== null);
  const menu = make(el("select", el("option", `every ${key}`), values.map((value) => el("option", value))), { "aria-label": key }, []);
  menu.addEventListener("change", refresh);
  menu.hidden = !episodes.some((episode) => episode[key] !== episodes[0][key]);
  return { menu, admits: (episode) => !menu.selectedIndex || episode[key] === values[menu.selectedIndex - 1] };
}

function refresh() {
  const found = episodes.filter((episode) => filters.every(({ admits }) => admits(episode)));
  const content = found.length ? more(found, 0) : el("p.soft", "No episode matches.");
  document.getElementById("list").replaceChildren(el("div", content));
}

const filters = ["env", "agent", "problem", "seed", "outcome"].map(filter);
document.getElementById("filters").append(...filters.map(({ menu }) => menu));
refresh();

for (const link of document.querySelectorAll("figure a[download]")) {
  link.href = link.closest("figure").querySelector("img").src;
  link.hidden = false;
}
